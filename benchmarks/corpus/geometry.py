"""Astronomy, geodesy, robots, control and colour."""

# ruff: noqa: E501  (a case is one line)

import colour
import control
import modern_robotics as robotics
import numpy as np
import pymap3d
from astropy import coordinates, stats
from astropy.cosmology import FlatLambdaCDM
from astropy.modeling import models
from pymap3d import latitude, lox, vincenty

from .engineering import parts

GRID = np.linspace(0.2, 3, 7)
COSMOLOGY = FlatLambdaCDM(70, 0.3)
HOME = np.array([[-1.0, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1]])
SCREWS = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T
LINKS = np.array([robotics.RpToTrans(np.eye(3), [0.1 * k, 0, 0.3]) for k in range(4)])
INERTIAS = np.array([np.diag([0.1, 0.2, 0.1, m, m, m]) for m in (3.7, 8.4, 2.3)])
ANGLES = [1.2, 3, 0.4], [-0.3, 0.5, 2.5]
COLOURS = [0.2, 0.12, 0.05], [0.003, 0.004, 0.006]


def oscillator(x):
    return np.array([[0, 1], [-x[0], -x[1]]])


CASES = {
    "astropy.Gaussian1D": (lambda x: models.Gaussian1D.evaluate(GRID, *x), [2, 1, 0.5], [1, 2, 3]),
    "astropy.Gaussian2D": (lambda x: models.Gaussian2D.evaluate(GRID, GRID[::-1], *x), [2, 1, 1.5, 0.7, 1.2, 0.3], [1, 2, 1, 2, 1, -1]),
    "astropy.Moffat1D": (lambda x: models.Moffat1D.evaluate(GRID, *x), [2, 1, 0.5, 2], [1, 2, 3, 1.5]),
    "astropy.Sersic1D": (lambda x: models.Sersic1D.evaluate(GRID, *x), [1, 2, 4], [3, 1, 0.8]),
    "astropy.BrokenPowerLaw1D": (lambda x: models.BrokenPowerLaw1D.evaluate(GRID, *x), [1, 1, -2, 2], [3, 2.2, 1, 0.5]),
    "astropy.Trapezoid1D": (lambda x: models.Trapezoid1D.evaluate(GRID, *x), [1, 1.5, 1, 1.3], [2, 0.9, 0.3, 1.7]),
    "astropy.Lorentz1D call": (lambda x: models.Lorentz1D(2, 1, 0.5)(x), [0.3, 1.2], [4, -1]),
    "astropy.angular_separation": (lambda x: coordinates.angular_separation(*x), [0.1, 0.2, 1, -0.4], [3, 1, -2, 0.5]),
    "astropy.biweight_location": (lambda x: stats.biweight_location(x), [1, 2.2, 2.9, 4.5, 3.3], [1, 2.2, 50, 1.7, 3.3]),
    "astropy.circmean": (lambda x: stats.circmean(x), [0.3, 1, 0.6], [3, -2.8, 2.5]),
    "astropy.efunc": (lambda x: COSMOLOGY.efunc(x), [0.5, 2], [0.01, 9]),
    "pymap3d.geodetic2ecef": (lambda x: pymap3d.geodetic2ecef(*x), [42, -82, 200], [-70, 130, 9e3]),
    "pymap3d.ecef2geodetic": (lambda x: pymap3d.ecef2geodetic(*x), [6.6e5, -4.7e6, 4.25e6], [-3e6, 2e6, -5e6]),
    "pymap3d.geodetic2aer": (lambda x: pymap3d.geodetic2aer(*x, 42, -82, 200), [42.3, -81.7, 1100], [41, -83, 9e3]),
    "pymap3d.aer2enu": (lambda x: pymap3d.aer2enu(*x), [33, 70, 1000], [250, -5, 20]),
    "pymap3d.enu2geodetic": (lambda x: pymap3d.enu2geodetic(*x, 42, -82, 200), [1.8e4, 2.8e4, 9e3], [-5e4, 1e4, -3e3]),
    "pymap3d.vdist": (lambda x: vincenty.vdist(*x), [10, 20, 35, 60], [-40, 170, 20, -120]),
    "pymap3d.vreckon": (lambda x: vincenty.vreckon(*x), [10, 20, 3e6, 38], [-40, 170, 5e6, 120]),
    "pymap3d.geodetic2isometric": (lambda x: latitude.geodetic2isometric(x), [10, 45], [-80, 3]),
    "pymap3d.loxodrome_inverse": (lambda x: lox.loxodrome_inverse(*x), [10, 20, 35, 60], [-40, 170, 20, 120]),
    "modern_robotics.MatrixExp3": (lambda x: robotics.MatrixExp3(robotics.VecToso3(x)), *ANGLES),
    "modern_robotics.MatrixLog3": (lambda x: robotics.MatrixLog3(robotics.MatrixExp3(robotics.VecToso3(x))), *ANGLES),
    "modern_robotics.FKinSpace": (lambda x: robotics.FKinSpace(HOME, SCREWS, x), *ANGLES),
    "modern_robotics.JacobianSpace": (lambda x: robotics.JacobianSpace(SCREWS, x), *ANGLES),
    "modern_robotics.JacobianBody": (lambda x: robotics.JacobianBody(SCREWS, x), *ANGLES),
    "modern_robotics.InverseDynamics": (lambda x: robotics.InverseDynamics(x, x / 2, x / 3, [0, 0, -9.8], np.ones(6), LINKS, INERTIAS, SCREWS), *ANGLES),
    "modern_robotics.MassMatrix": (lambda x: robotics.MassMatrix(x, LINKS, INERTIAS, SCREWS), *ANGLES),
    "modern_robotics.JointTrajectory": (lambda x: robotics.JointTrajectory(x, x**2, 4, 5, 5), *ANGLES),
    "control.mag2db": (lambda x: control.mag2db(x), [0.5, 20], [3, 0.01]),
    "control.ctrb": (lambda x: control.ctrb(oscillator(x), [[1], [2]]), [2, 0.3], [5, 6]),
    "control.lyap": (lambda x: control.lyap(oscillator(x), np.eye(2)), [2, 0.3], [5, 6]),
    "control.pade": (lambda x: control.pade(x[0], 3), [0.5], [2]),
    "control.tf": (lambda x: parts(control.tf([1], [1, x[1], x[0]])(1j * GRID)), [2, 0.3], [5, 6]),
    "control.ss": (lambda x: control.ss(oscillator(x), [[0], [1]], [[1, 0]], 0).dynamics(0, x, [1]), [2, 0.3], [5, 6]),
    "control.unwrap": (lambda x: control.unwrap(x), [0.1, 1, 2], [3, -3, 2.9]),
    "colour.XYZ_to_Lab": (lambda x: colour.XYZ_to_Lab(x), *COLOURS),
    "colour.XYZ_to_sRGB": (lambda x: colour.XYZ_to_sRGB(x), *COLOURS),
    "colour.XYZ_to_xyY": (lambda x: colour.XYZ_to_xyY(x), *COLOURS),
    "colour.XYZ_to_Oklab": (lambda x: colour.XYZ_to_Oklab(x), *COLOURS),
    "colour.RGB_to_HSV": (lambda x: colour.RGB_to_HSV(x), *COLOURS),
    "colour.delta_E": (lambda x: colour.delta_E(x, [50, 20, -30]), [60, 25, -10], [40, -30, 35]),
    "colour.eotf_ST2084": (lambda x: colour.models.eotf_ST2084(x), *COLOURS),
    "colour.planck_law": (lambda x: colour.colorimetry.planck_law(GRID * 1e-6, x[0]), [5500], [2000]),
    "colour.CCT_to_xy_CIE_D": (lambda x: colour.temperature.CCT_to_xy_CIE_D(x), [6500], [9000]),
}  # fmt: skip
