"""Compiled update rules behind one driver."""
