import yaml

from tests.support.prometheus import DEPLOY_DIRECTORY, load_alerting_rules, run_promtool

RULE_TESTS_PATH = DEPLOY_DIRECTORY / "prometheus/rules_test.yml"


def test_prometheus_config_and_rules_pass_promtool():
    run_promtool("check", "config", DEPLOY_DIRECTORY / "prometheus/prometheus.yml")
    run_promtool("test", "rules", RULE_TESTS_PATH)


def test_rule_tests_cover_firing_and_inactive_states():
    checks = [
        check
        for case in yaml.safe_load(RULE_TESTS_PATH.read_text())["tests"]
        for check in case["alert_rule_test"]
    ]

    covered_states = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}

    assert covered_states == {
        (rule["alert"], is_firing) for rule in load_alerting_rules() for is_firing in (True, False)
    }
