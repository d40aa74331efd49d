"""Packages from other fields, to see how far the tracer carries over."""

# ruff: noqa: E501  (a case is one line)

import colorsys
import statistics

import ambiance
import colorspacious
import haversine
import iapws
import numpy as np
import numpy_financial as financial
import psychrolib
import refet
import thermo
import tmm
from filterpy import common, kalman
from filterpy import stats as filter_stats
from geographiclib.geodesic import Geodesic
from lmfit import lineshapes
from pyquaternion import Quaternion
from pytransform3d import rotations, transformations
from transforms3d import affines, axangles, euler, quaternions

from .engineering import parts
from .geometry import ANGLES, COLOURS, GRID

psychrolib.SetUnitSystem(psychrolib.SI)
QUATERNIONS = [0.9, 0.1, -0.3, 0.2], [-0.1, 0.8, 0.3, -0.5]
TRIPS = [10, 20, 35, 60], [-40, 170, 20, -120]
MIXTURE = {"Tcs": [126.1, 190.6], "Pcs": [33.9e5, 46e5], "omegas": [0.04, 0.011]}


def filtered(x):
    tracker = kalman.KalmanFilter(2, 1)
    tracker.F, tracker.H = np.array([[1, 0.5], [0, 1]]), np.array([[1.0, 0]])
    tracker.Q, tracker.R = common.Q_discrete_white_noise(2, 0.5, x[0]), tracker.R * x[1]
    for reading in GRID[:4]:
        tracker.predict()
        tracker.update(reading)
    return tracker.x, tracker.log_likelihood


def unscented(x):
    points = kalman.MerweScaledSigmaPoints(2, 0.5, 2, 1)
    sigmas = points.sigma_points(x[:2], np.eye(2) * x[2] + 0.1)
    return kalman.unscented_transform(np.sin(sigmas), points.Wm, points.Wc)


CASES = {
    "geographiclib.Inverse": (lambda x: Geodesic.WGS84.Inverse(*x)["s12"], *TRIPS),
    "geographiclib.Direct": (lambda x: Geodesic.WGS84.Direct(*x)["lat2"], [10, 20, 35, 3e6], [-40, 170, -120, 9e6]),
    "haversine.haversine": (lambda x: haversine.haversine(x[:2], x[2:]), *TRIPS),
    "haversine.inverse_haversine": (lambda x: haversine.inverse_haversine(x[:2], x[2], x[3]), [10, 20, 300, 1], [-40, 170, 50, 4]),
    "psychrolib.GetSatVapPres": (lambda x: psychrolib.GetSatVapPres(x[0]), [25], [-10]),
    "psychrolib.GetTDewPointFromRelHum": (lambda x: psychrolib.GetTDewPointFromRelHum(*x), [25, 0.8], [5, 0.3]),
    "psychrolib.GetHumRatioFromTWetBulb": (lambda x: psychrolib.GetHumRatioFromTWetBulb(*x), [30, 25, 95461], [-1, -5, 101325]),
    "iapws.IAPWS97": (lambda x: iapws.IAPWS97(T=x[0], P=x[1]).h, [330, 0.8], [700, 3]),
    "iapws.IAPWS97 wet": (lambda x: iapws.IAPWS97(P=x[0], x=x[1]).s, [1, 0.4], [9, 0.9]),
    "iapws._Ice": (lambda x: iapws._Ice(*x)["rho"], [250, 0.1], [100, 90]),
    "ambiance.density": (lambda x: ambiance.Atmosphere(x).density, [500, 15e3], [25e3, 60e3]),
    "ambiance.speed_of_sound": (lambda x: ambiance.Atmosphere(x[0]).speed_of_sound, [500], [25e3]),
    "thermo.PR": (lambda x: thermo.PR(507.6, 3025000, 0.2975, T=x[0], P=x[1]).V_l, [400, 1e6], [300, 5e6]),
    "thermo.SRKMIX": (lambda x: thermo.SRKMIX(**MIXTURE, zs=[x[0], 1 - x[0]], T=x[1], P=1e6).fugacities_g, [0.5, 160], [0.2, 300]),
    "thermo.NRTL_gammas": (lambda x: thermo.NRTL_gammas([x[0], 1 - x[0]], [[0, x[1]], [1.96, 0]], [[0, 0.3], [0.3, 0]]), [0.25, -0.18], [0.8, 1]),
    "thermo.UNIQUAC_gammas": (lambda x: thermo.UNIQUAC_gammas([x[0], 1 - x[0]], [2.1, 0.92], [1.97, 1.4], [[1, x[1]], [0.37, 1]]), [0.25, 1.1], [0.8, 0.6]),
    "transforms3d.euler2mat": (lambda x: euler.euler2mat(*x), *ANGLES),
    "transforms3d.quat2euler": (lambda x: euler.quat2euler(x), *QUATERNIONS),
    "transforms3d.mat2quat": (lambda x: quaternions.mat2quat(euler.euler2mat(*x)), *ANGLES),
    "transforms3d.axangle2mat": (lambda x: axangles.axangle2mat(x[:3], x[3]), *QUATERNIONS),
    "transforms3d.decompose44": (lambda x: affines.decompose44(affines.compose(x, euler.euler2mat(*x), x)), *ANGLES),
    "pyquaternion.rotate": (lambda x: Quaternion(x).rotate([1.0, 2, 3]), *QUATERNIONS),
    "pyquaternion.slerp": (lambda x: Quaternion.slerp(Quaternion(x), Quaternion(1, 1, 0, 0), 0.3).elements, *QUATERNIONS),
    "pyquaternion.exp": (lambda x: Quaternion.exp(Quaternion(x)).elements, *QUATERNIONS),
    "pytransform3d.matrix_from_compact_axis_angle": (lambda x: rotations.matrix_from_compact_axis_angle(x), *ANGLES),
    "pytransform3d.axis_angle_from_quaternion": (lambda x: rotations.axis_angle_from_quaternion(x), *QUATERNIONS),
    "pytransform3d.quaternion_from_matrix": (lambda x: rotations.quaternion_from_matrix(euler.euler2mat(*x)), *ANGLES),
    "pytransform3d.transform_from_exponential_coordinates": (lambda x: transformations.transform_from_exponential_coordinates(np.r_[x, x**2]), *ANGLES),
    "filterpy.KalmanFilter": (filtered, [0.1, 2], [3, 0.4]),
    "filterpy.unscented_transform": (unscented, [0.1, 2, 0.5], [3, -0.4, 2]),
    "filterpy.gaussian": (lambda x: filter_stats.gaussian(GRID, *x), [1, 2], [-1, 0.4]),
    "filterpy.van_loan_discretization": (lambda x: common.van_loan_discretization(np.array([[0, 1], [-x[0], 0]]), np.array([[0], [2.0]]), x[1]), [1, 0.1], [4, 0.7]),
    "lmfit.voigt": (lambda x: lineshapes.voigt(GRID, *x), [2, 1, 0.5], [1, 2, 3]),
    "lmfit.pvoigt": (lambda x: lineshapes.pvoigt(GRID, *x), [2, 1, 0.5, 0.3], [1, 2, 3, 0.9]),
    "lmfit.pearson7": (lambda x: lineshapes.pearson7(GRID, *x), [2, 1, 0.5, 1.5], [1, 2, 3, 4]),
    "lmfit.skewed_gaussian": (lambda x: lineshapes.skewed_gaussian(GRID, *x), [2, 1, 0.5, 1.5], [1, 2, 3, -4]),
    "lmfit.step": (lambda x: lineshapes.step(GRID, *x), [2, 1, 0.5], [1, 2.2, 3]),
    "numpy_financial.pmt": (lambda x: financial.pmt(*x), [0.006, 180, 2e5], [0.1, 7, -300]),
    "numpy_financial.fv": (lambda x: financial.fv(*x), [0.004, 120, -100, -90], [0.1, 7, 30, 5]),
    "numpy_financial.rate": (lambda x: financial.rate(10, *x), [-50, -3500, 1e4], [-10, -100, 400]),
    "numpy_financial.irr": (lambda x: financial.irr(x), [-100, 39, 59, 55], [-100, 10, 20, 40]),
    "numpy_financial.ipmt": (lambda x: financial.ipmt(x[0], np.arange(1, 4), 12, x[1]), [0.007, 2500], [0.1, 90]),
    "tmm.coh_tmm": (lambda x: tmm.coh_tmm("s", [1, x[0], 3.3 + 0.3j, 1], [np.inf, x[1], 300, np.inf], x[2], 700)["R"], [2.2, 100, 0.3], [1.4, 40, 1.1]),
    "tmm.interface_r": (lambda x: parts(tmm.interface_r("p", 1, x[0], x[1], tmm.snell(1, x[0], x[1]))), [1.5, 0.3], [2.4, 1.3]),
    "colorspacious.CIELab": (lambda x: colorspacious.cspace_convert(x, "sRGB1", "CIELab"), *COLOURS),
    "colorspacious.CAM02-UCS": (lambda x: colorspacious.cspace_convert(x, "sRGB1", "CAM02-UCS"), *COLOURS),
    "refet.Daily": (lambda x: refet.Daily(tmin=x[0], tmax=x[1], ea=1.2, rs=x[2], uz=2, zw=3, elev=1200.0, lat=39.0, doy=182).eto(), [11, 32, 28], [2, 15, 5]),
    "colorsys.rgb_to_hls": (lambda x: colorsys.rgb_to_hls(*x), *COLOURS),
    "colorsys.hsv_to_rgb": (lambda x: colorsys.hsv_to_rgb(*x), [0.1, 0.5, 0.7], [0.7, 0.2, 0.9]),
    "statistics.NormalDist": (lambda x: statistics.NormalDist(*x).cdf(0.4), [1, 2], [-1, 0.5]),
    "statistics.median": (lambda x: statistics.median(x), *QUATERNIONS),
}  # fmt: skip
