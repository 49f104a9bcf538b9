from drive_il.config.loading import build_settings
from drive_il.evaluation.suite import evaluate_suite
from drive_il.pipeline.contexts import create_evaluation_context


def test_highway_env_suite_drives_every_lane_of_three_tracks(make_policy):
    config = {"suite": "highway-env", "laps": 0.05, "pushes": 0}
    settings = build_settings({"device": "cpu", "eval": config})
    context = create_evaluation_context(settings)
    score = evaluate_suite(make_policy(0.0), context, settings.eval, settings.seed).score
    routes = [route for track in context.get_fixed_tracks() for route in track.routes]
    total_km = sum(route.length_m for route in routes) / 1000
    assert score.tracks == 3
    assert 0.05 * total_km <= score.km < 0.06 * total_km
