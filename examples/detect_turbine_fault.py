"""Replays a DataFrame of cruise readings in which engine 2 develops a turbine fault.

Run it with `python examples/detect_turbine_fault.py`.
"""

import numpy as np
import pandas as pd

import enginewatch

FLIGHT_COUNT = 90
FAULT_START_INDEX = 60


def make_engine_readings(position: int, has_fault: bool) -> pd.DataFrame:
    """Return one cruise reading per flight for the engine at `position`, with a fault if `has_fault`."""
    random = np.random.default_rng(position)
    is_faulty = has_fault & (np.arange(FLIGHT_COUNT) >= FAULT_START_INDEX)
    return pd.DataFrame(
        {
            "aircraft": "X-DEMO",
            "time": pd.date_range("2025-03-01", periods=FLIGHT_COUNT, freq="8h", tz="UTC"),
            "phase": "cruise",
            "position": position,
            "type": "CFM56-5B",
            "altitude_ft": 35_000,
            "mach": 0.78,
            "tat_c": -22.0,
            "n1_pct": 84.0,
            # Turbine damage raises EGT and fuel flow, and lowers N2.
            "egt_c": random.normal(610, 1.5, FLIGHT_COUNT) + 12 * is_faulty,
            "fuel_flow_kg_h": random.normal(1180, 2, FLIGHT_COUNT) + 17 * is_faulty,
            "n2_pct": random.normal(91.5, 0.03, FLIGHT_COUNT) - 0.55 * is_faulty,
        }
    )


def main() -> None:
    """Print the alerts, and each engine's last EGT trend."""
    readings = pd.concat([make_engine_readings(1, has_fault=False), make_engine_readings(2, has_fault=True)])
    result = enginewatch.replay(readings)
    for alert in result.alerts.itertuples():
        cause = alert.causes[0]["cause"]
        print(f"{alert.time:%Y-%m-%d} engine {alert.position} {alert.kind} ({cause}): {alert.summary}")
    print(result.scores.groupby("position")["egt_trend_c"].last().round(1).to_string())


if __name__ == "__main__":
    main()
