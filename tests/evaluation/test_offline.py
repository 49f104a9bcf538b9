import numpy as np
import pytest

from drive_il.evaluation.offline import compute_offline_metrics


def test_offline_metrics_match_closed_forms():
    recorded, no_agreements = np.float32([0.3, -0.3, 0.3, 0.3]), np.empty(0)
    half = compute_offline_metrics(recorded / 2, recorded, np.array([True, True, True, False]))
    assert (half.rmse, half.rmse_over_straight, half.correlation) == pytest.approx((0.15, 0.5, 1))
    assert (half.collapsed, half.side_camera_agreement) == (False, 0.75)
    constant = compute_offline_metrics(0 * recorded + 0.15, recorded, no_agreements)
    assert constant.rmse == pytest.approx(half.constant_rmse)
    zero = compute_offline_metrics(0 * recorded, 0 * recorded, no_agreements)
    assert zero.rmse_over_straight is None
