"""The manual's notebook runs in a real kernel, and its forecast is good."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "docs" / "forecast.ipynb"
CHECKS = """
assert scores["RMSE"] < 0.7 * scores["RMSE of the day before"]
assert 0.92 <= scores["share inside the interval"] <= 0.98
assert np.sqrt(((forecast.load - tomorrow.load) ** 2).mean()) < 2 * 8  # twice the noise
assert tomorrow.load.between(forecast.lower, forecast.upper).sum() >= 20
"""


def test_the_day_ahead_forecast(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []
    shown = [output.data for output in outputs if "data" in output]
    assert sum("image/png" in data for data in shown) == 2
    pages = "".join(data.get("text/html", "") for data in shown)
    assert "The model beats" in pages and "Largest effects" in pages
