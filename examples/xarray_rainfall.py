"""Rainfall so far in each year, and the soil moisture that it leaves, on a lazy xarray grid.

The scans take the DataArray's Dask array and the position of a named dimension. Years and chunks
have different edges, and nothing is computed until the end. The rain is random.
"""

import sys

import numpy as np
import xarray as xr

import scanforge as sf

RETENTION = 0.95  # the share of the soil's water that is still there a day later
TOLERANCE = 1e-6  # of the largest value


def rain_so_far(rain: xr.DataArray) -> xr.DataArray:
    years = rain["time"].dt.year.values
    return rain.copy(data=sf.cumsum(rain.data, rain.get_axis_num("time"), segments=years))


def soil_moisture(rain: xr.DataArray) -> xr.DataArray:
    return rain.copy(data=sf.linear_recurrence(RETENTION, rain.data, rain.get_axis_num("time")))


def main() -> None:
    days = np.arange("2020-01-01", "2024-01-01", dtype="datetime64[D]")
    millimetres = np.random.default_rng(0).gamma(0.3, 8, (len(days), 12, 16)).astype("float32")
    rain = xr.DataArray(millimetres, {"time": days}, ("time", "lat", "lon"))
    lazy = rain.chunk(time=487, lat=6)
    found = xr.Dataset({"rain": rain_so_far(lazy), "moisture": soil_moisture(lazy)}).compute()

    total, moisture, worst = 0.0, 0.0, 0.0
    so_far, in_soil = found["rain"].values, found["moisture"].values
    for day, (date, today) in enumerate(zip(days.tolist(), millimetres.astype(float), strict=True)):
        total = today if (date.month, date.day) == (1, 1) else total + today
        moisture = RETENTION * moisture + today
        for ours, exact in ((so_far, total), (in_soil, moisture)):
            worst = max(worst, abs(ours[day] - exact).max() / exact.max())

    print(f"Rain on a grid of {dict(rain.sizes)}, in {lazy.data.npartitions} chunks")
    print(f"  {found['rain'].sel(time='2023-12-31').mean():.0f} mm in 2023, on average")
    print(f"  the scans differ from a plain loop by {worst:.1e} of their largest value")
    if not worst <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
