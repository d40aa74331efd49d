"""Fluids, heat, chemistry, solar power, power grids and electrochemistry."""

# ruff: noqa: E501  (a case is one line)

import chemicals
import fluids
import ht
import numpy as np
import pvlib
from impedance.models.circuits import elements
from pypower import api as pypower
from pypower.dSbus_dV import dSbus_dV
from pypower.polycost import polycost

GRID = pypower.ext2int(pypower.case9())
ADMITTANCE = pypower.makeYbus(GRID["baseMVA"], GRID["bus"], GRID["branch"])[0]
VOLTAGES = np.linspace(0.95, 1.05, 18), np.linspace(1.1, 0.9, 18)
FREQUENCIES = [0.1, 3.0, 200.0]
HOURS = np.array([-1.2, -0.3, 0.4, 1.9])


def parts(z):
    return np.real(z), np.imag(z)


def phasors(x):
    return x[:9] * np.exp(1j * (x[9:] - 1))


def power_mismatch(x):
    V = phasors(x)
    return V * np.conj(ADMITTANCE * V) - pypower.makeSbus(GRID["baseMVA"], GRID["bus"], GRID["gen"])


CASES = {
    "fluids.friction_factor": (lambda x: fluids.friction_factor(*x), [1e5, 1e-4], [900, 1e-4]),
    "fluids.Colebrook": (lambda x: fluids.Colebrook(*x), [1e5, 1e-4], [5e3, 1e-2]),
    "fluids.Churchill_1977": (lambda x: fluids.Churchill_1977(*x), [1e5, 1e-4], [900, 1e-3]),
    "fluids.drag_sphere": (lambda x: fluids.drag_sphere(x[0]), [200], [0.005]),
    "fluids.v_terminal": (lambda x: fluids.v_terminal(*x), [1e-3, 2600, 1000, 1e-3], [5e-6, 2600, 1000, 1e-3]),
    "fluids.Reynolds": (lambda x: fluids.Reynolds(V=x[0], D=x[1], nu=x[2]), [2, 0.2, 1e-6], [9, 1, 1e-5]),
    "fluids.contraction_sharp": (lambda x: fluids.contraction_sharp(*x), [1, 0.4], [0.3, 0.25]),
    "fluids.bend_rounded": (lambda x: fluids.bend_rounded(Di=x[0], angle=x[1], rc=x[2], Re=x[3]), [4, 30, 20, 1e5], [0.1, 95, 0.3, 2e4]),
    "fluids.diffuser_conical": (lambda x: fluids.diffuser_conical(Di1=x[0], Di2=x[1], angle=x[2], Re=1e6), [0.3, 1, 50], [0.7, 1, 12]),
    "fluids.ATMOSPHERE_1976": (lambda x: fluids.ATMOSPHERE_1976(x[0]).rho, [5000], [15000]),
    "fluids.isothermal_gas": (lambda x: fluids.isothermal_gas(rho=11.3, fd=0.00185, P1=x[0], P2=x[1], L=x[2], D=0.5), [1e6, 9e5, 1000], [2e6, 1.5e6, 4000]),
    "fluids.Friedel": (lambda x: fluids.Friedel(x[0], x[1], 915, 2.67, 180e-6, 14e-6, 0.0487, 0.05), [0.6, 0.1], [0.01, 0.3]),
    "fluids.Lockhart_Martinelli": (lambda x: fluids.Lockhart_Martinelli(x[0], x[1], 915, 2.67, 180e-6, 14e-6, 0.05), [0.6, 0.1], [0.005, 0.1]),
    "fluids.V_from_h": (lambda x: fluids.geometry.V_from_h(x[0], x[1], 5, True, "conical", "conical", 1, 1), [0.7, 2], [1.6, 2]),
    "fluids.Ergun": (lambda x: fluids.Ergun(x[0], x[1], x[2], 1e3, 1e-3), [8e-4, 0.4, 1e-3], [2e-3, 0.5, 0.1]),
    "fluids.C_Reader_Harris_Gallagher": (lambda x: fluids.C_Reader_Harris_Gallagher(x[0], x[1], 1.165, 1.85e-5, x[2], "flange"), [0.074, 0.022, 0.12], [0.05, 0.03, 0.02]),
    "ht.LMTD": (lambda x: ht.LMTD(*x), [100, 60, 30, 40.2], [90, 50, 10, 70]),
    "ht.effectiveness_from_NTU": (lambda x: ht.effectiveness_from_NTU(*x, "counterflow"), [5, 0.7], [0.4, 0.2]),
    "ht.NTU_from_effectiveness": (lambda x: ht.NTU_from_effectiveness(*x, "crossflow approximate"), [0.8, 0.7], [0.3, 0.2]),
    "ht.Nu_conv_internal": (lambda x: ht.Nu_conv_internal(*x), [1e5, 1.2], [500, 7]),
    "ht.turbulent_Gnielinski": (lambda x: ht.turbulent_Gnielinski(*x), [1e5, 1.2, 0.0185], [8e3, 7, 0.03]),
    "ht.Nu_cylinder_Zukauskas": (lambda x: ht.Nu_cylinder_Zukauskas(*x), [7992, 0.707, 0.69], [30, 20, 18]),
    "ht.Nu_vertical_plate_Churchill": (lambda x: ht.Nu_vertical_plate_Churchill(*x), [0.69, 2.6e9], [5, 1e4]),
    "ht.blackbody_spectral_radiance": (lambda x: ht.blackbody_spectral_radiance(*x), [800, 4e-6], [5800, 5e-7]),
    "ht.Rohsenow": (lambda x: ht.Rohsenow(957.9, 0.596, 2.79e-4, 0.68, 4217, 2.257e6, x[0], Te=x[1]), [0.0589, 4.9], [0.04, 12]),
    "ht.F_LMTD_Fakheri": (lambda x: ht.F_LMTD_Fakheri(*x), [130, 110, 15, 85], [200, 150, 40, 70]),
    "ht.fin_efficiency_Kern_Kraus": (lambda x: ht.fin_efficiency_Kern_Kraus(0.0254, x[0], 3.8e-4, 200, x[1]), [0.057, 58], [0.04, 200]),
    "ht.Nu_Zukauskas_Bejan": (lambda x: ht.Nu_Zukauskas_Bejan(x[0], x[1], 10, 0.05, 0.05), [1e4, 7], [60, 0.7]),
    "chemicals.Antoine": (lambda x: chemicals.Antoine(*x), [100, 8.77, 395.7, -6.5], [180, 8.95, 510.6, -15.9]),
    "chemicals.Wagner": (lambda x: chemicals.Wagner(x[0], 190.55, x[1], -6.02, 1.27, -0.57, -1.37), [100, 4.6e6], [200, 4.6e6]),
    "chemicals.Lee_Kesler": (lambda x: chemicals.Lee_Kesler(*x), [347, 617, 36e5, 0.3], [500, 560, 48e5, 0.2]),
    "chemicals.Rackett": (lambda x: chemicals.Rackett(*x), [272, 370, 42e5, 0.27], [300, 510, 30e5, 0.26]),
    "chemicals.Watson": (lambda x: chemicals.Watson(*x), [320, 43908, 300, 647], [700, 43908, 300, 647]),
    "chemicals.iapws97_rho": (lambda x: chemicals.iapws97_rho(*x), [330, 8e5], [823, 14e6]),
    "chemicals.iapws95_Psat": (lambda x: chemicals.iapws95_Psat(x[0]), [300], [600]),
    "chemicals.mu_IAPWS": (lambda x: chemicals.mu_IAPWS(*x), [298, 998], [873, 100]),
    "chemicals.Rachford_Rice_solution": (lambda x: chemicals.Rachford_Rice_solution([0.5, 0.3, 0.2], list(x)), [1.685, 0.742, 0.532], [3, 0.9, 0.2]),
    "chemicals.Wilke": (lambda x: chemicals.Wilke([x[0], 1 - x[0]], [x[1], 9e-6], [64.06, 46.07]), [0.05, 1.3e-5], [0.6, 2e-5]),
    "chemicals.Lucas_gas": (lambda x: chemicals.Lucas_gas(x[0], 512.6, 80.9e5, 0.224, 32.04, x[1]), [550, 1.7], [400, 0.3]),
    "chemicals.BVirial_Tsonopoulos": (lambda x: chemicals.BVirial_Tsonopoulos(*x), [510, 425, 38e5, 0.19], [300, 190, 46e5, 0.01]),
    "chemicals.TRCCp": (lambda x: chemicals.TRCCp(x[0], 4.0, 7.65e5, 720, 3.565, -0.052, -1.55e6, 52, 201), [300], [150]),
    "chemicals.zs_to_ws": (lambda x: chemicals.zs_to_ws(list(x), [18, 46, 32]), [0.2, 0.3, 0.5], [0.7, 0.2, 0.1]),
    "pvlib.get_relative_airmass": (lambda x: pvlib.atmosphere.get_relative_airmass(x), [10, 60], [85, 30]),
    "pvlib.alt2pres": (lambda x: pvlib.atmosphere.alt2pres(x), [100, 2000], [4000, 9]),
    "pvlib.aoi": (lambda x: pvlib.irradiance.aoi(*x), [30, 170, 40, 120], [80, 10, 70, 200]),
    "pvlib.haydavies": (lambda x: pvlib.irradiance.haydavies(x[0], 180, x[1], x[2], 1367, x[3], 150), [30, 100, 800, 40], [100, 60, 200, 5]),
    "pvlib.perez": (lambda x: pvlib.irradiance.perez(x[0], 180, x[1], x[2], 1367, x[3], 150, 1.4), [30, 100, 800, 40], [50, 300, 20, 60]),
    "pvlib.erbs": (lambda x: pvlib.irradiance.erbs(x[:2], x[2:], 172)["dni"], [800, 200, 30, 50], [100, 1100, 20, 15]),
    "pvlib.iam.physical": (lambda x: pvlib.iam.physical(x), [20, 70], [100, 5]),
    "pvlib.iam.martin_ruiz": (lambda x: pvlib.iam.martin_ruiz(x[:2], x[2]), [20, 70, 0.16], [100, 5, 0.2]),
    "pvlib.sapm_cell": (lambda x: pvlib.temperature.sapm_cell(*x, -3.47, -0.0594, 3), [900, 20, 5], [100, -5, 1]),
    "pvlib.calcparams_desoto": (lambda x: pvlib.pvsystem.calcparams_desoto(*x, 0.004, 2.6, 5.1, 8e-10, 380, 1.07)[:2], [800, 40], [150, 5]),
    "pvlib.i_from_v": (lambda x: pvlib.singlediode.bishop88_i_from_v(x[0], x[1], 6e-7, x[2], 200, 0.5), [6, 7, 0.1], [7.9, 5, 0.2]),
    "pvlib.inverter.pvwatts": (lambda x: pvlib.inverter.pvwatts(x[:2], x[2]), [50, 90, 100], [130, 10, 100]),
    "pvlib.solar_zenith_analytical": (lambda x: pvlib.solarposition.solar_zenith_analytical(x[0], HOURS, x[1]), [0.7, 0.3], [-0.4, -0.2]),
    "pypower.makeSbus": (lambda x: parts(power_mismatch(x)), *VOLTAGES),
    "pypower.dSbus_dV": (lambda x: parts(dSbus_dV(ADMITTANCE, phasors(x))[0].toarray()), *VOLTAGES),
    "pypower.totcost": (lambda x: pypower.totcost(GRID["gencost"], x), [70, 160, 85], [10, 20, 250]),
    "pypower.polycost": (lambda x: polycost(GRID["gencost"], x, 1), [70, 160, 85], [10, 20, 250]),
    "impedance.CPE": (lambda x: parts(elements.CPE(list(x), FREQUENCIES)), [1e-3, 0.8], [0.2, 0.5]),
    "impedance.Wo": (lambda x: parts(elements.Wo(list(x), FREQUENCIES)), [0.05, 2], [3, 0.1]),
    "impedance.G": (lambda x: parts(elements.G(list(x), FREQUENCIES)), [0.05, 2], [3, 0.1]),
    "impedance.T": (lambda x: parts(elements.T(list(x), FREQUENCIES)), [1, 2, 0.5, 0.01], [1, 2, 50, 100]),
    "impedance.p": (lambda x: parts(elements.p([elements.R([x[0]], FREQUENCIES), elements.C([x[1]], FREQUENCIES)])), [10, 1e-3], [0.1, 2]),
}  # fmt: skip
