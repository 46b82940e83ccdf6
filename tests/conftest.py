pytest_plugins = ["tests.broker.fixtures"]
