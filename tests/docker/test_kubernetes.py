"""The manifests against Kubernetes' schemas and our own options. No cluster runs them."""

from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from stream_lms.consumers.cli.commands import cli

FILES = sorted((Path(__file__).parents[2] / "docker" / "kubernetes").glob("*.yml"))
RESOURCES = [resource for path in FILES for resource in yaml.safe_load_all(path.read_text())]
DEPLOYMENTS = [resource for resource in RESOURCES if resource["kind"] == "Deployment"]


def validate(resource):
    return kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)


@pytest.mark.parametrize("resource", RESOURCES, ids=lambda r: r["kind"])
def test_a_resource_fits_its_schema_and_would_not_with_a_misspelt_field(resource):
    validate(resource)
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(resource | {"metadata": {"nam": "x"}})


@pytest.mark.parametrize("deployment", DEPLOYMENTS, ids=lambda d: d["metadata"]["name"])
def test_a_container_has_the_options_that_it_needs_and_listens_where_it_is_probed(deployment):
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    (shared,) = (resource["data"] for resource in RESOURCES if resource["kind"] == "ConfigMap")
    name, *arguments = container["args"]
    command = cli.commands[name]
    given = command.make_context(name, arguments).params
    variables = {*shared, *(entry["name"] for entry in container.get("env", ()))}

    assert {s.envvar for s in command.settings.values() if "[required]" in s.help} <= variables
    assert variables - {*shared} <= {s.envvar for s in command.settings.values()}
    assert {*shared} <= {s.envvar for s in cli.commands["consume"].settings.values()}
    (port,) = container["ports"]
    assert (given.get("port") or given["metrics_port"]) == port["containerPort"]
    probes = [container[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness")]
    assert {probe["httpGet"]["port"] for probe in probes} == {port["name"]}
