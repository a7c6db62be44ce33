"""The Grafana dashboard asks for what the gateway reports."""

import json
import re
from pathlib import Path

import yaml
from prometheus_client import Counter, Gauge, Histogram

from antiphon.gateway import metrics

GRAFANA = Path(__file__).parents[2] / "docker/monitoring/grafana"
DASHBOARD = json.loads((GRAFANA / "dashboards/antiphon.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def reported_series():
    """The labels of each series, by its name."""
    series = {"up": {"job"}}  # Prometheus's own
    for metric in vars(metrics).values():
        if isinstance(metric, Counter | Gauge | Histogram):
            (family,), labels = metric.describe(), set(metric._labelnames)
            match family.type:
                case "counter":
                    series[f"{family.name}_total"] = labels
                case "histogram":
                    series[f"{family.name}_bucket"] = labels | {"le"}
                case _:
                    series[family.name] = labels
    return series


def test_every_query_names_series_and_labels_that_exist():
    series = reported_series()
    for target in (target for panel in PANELS for target in panel["targets"]):
        query = target["expr"]
        names = re.findall(r"\b(?:antiphon_\w+|up)\b", query)
        labels = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        labels += re.findall(r"(\w+)[=!]", query) + re.findall(r"{{(\w+)}}", target["legendFormat"])
        assert names, query
        for name in names:
            assert name in series, query
            assert set(labels) <= series[name], query


def test_every_query_combines_the_series_of_several_gateways():
    for target in (target for panel in PANELS for target in panel["targets"]):
        assert re.match(r"(histogram_quantile\([\d.]+, )?(sum|min|max)\b", target["expr"]), target


def test_every_measure_of_a_key_is_shown_as_a_share():
    shares = [p for p in PANELS if p["fieldConfig"]["defaults"]["unit"] == "percentunit"]
    shown = set(re.findall(r"antiphon_\w+", json.dumps(shares)))
    assert shown == {name for name, labels in reported_series().items() if "key" in labels}


def test_every_panel_uses_the_provisioned_data_source():
    (source,) = yaml.safe_load((GRAFANA / "datasources/prometheus.yaml").read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}
