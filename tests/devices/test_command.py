from typer.testing import CliRunner

from stoker.cli import app
from stoker.devices.registry import survey


def test_it_lists_each_device_with_its_verdict_and_details(opencl_device):
    result = CliRunner().invoke(app, ["devices"], env={"COLUMNS": "1000"})
    assert result.exit_code == 0
    rows = [line.rstrip().split(maxsplit=2) for line in result.output.splitlines()[1:]]
    assert rows == [[x.name, "yes" if x.works else "no", x.detail] for x in survey()]
    assert {("cpu", "yes"), (opencl_device.name, "yes")} <= {tuple(row[:2]) for row in rows}
