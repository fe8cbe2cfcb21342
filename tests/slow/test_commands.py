"""The commands on a published speech synthesiser, whose sizes depend on its data and on random numbers."""

from cli_support import BRIEFLY, report_of

PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def test_each_works_on_made_up_inputs():
    assert report_of("inspect", PIPER)["runs"]
    assert report_of("bench", PIPER, *BRIEFLY)["engines"]["ortolan"]["runs"] > 0
    profile = report_of("profile", PIPER, *BRIEFLY)
    assert max(profile["operators"], key=lambda row: row["operations"])["op"] == "cpu:Conv"
    assert "attention" in [miss["fusion"] for miss in profile["near_misses"]]
    for against in ("unoptimised", "onnxruntime"):
        assert report_of("check", PIPER, "--against", against, status=3)["first_parting"]["op"] == "RandomNormalLike"
