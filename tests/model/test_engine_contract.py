"""The `InferenceEngine` contract, for the in-process engine and for Triton."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from emowatch.errors import ModelChangedError
from emowatch.model.engine import InferenceInput
from emowatch.model.manifest import get_default_model_directory
from emowatch.model.onnx_engine import OnnxEngine
from emowatch.model.triton_engine import TritonEngine

TEXTS = [
    "I need a table for two on Friday.",
    "",
    "No, that is wrong. I said Friday!",
    "Thanks, that's perfect 😊",
    "a zero\x00 at the end\x00",
    "Ça ne marche pas. 予約できません。",
    "My parcel is late and nobody answers. " * 40,
]


@pytest.fixture(scope="module")
def onnx_engine():
    return OnnxEngine(get_default_model_directory(), threads=1)


@pytest.fixture(params=["in-process", "triton"])
def engine(request, onnx_engine):
    return (
        onnx_engine
        if request.param == "in-process"
        else TritonEngine(request.getfixturevalue("triton").address)
    )


def build_user_turn(text, memory=b""):
    return InferenceInput(text, "user", (), memory)


def run_conversation(engine):
    results, memory = [], b""
    for index, text in enumerate(TEXTS * 2):
        [result] = engine.step(
            [InferenceInput(text, ("user", "system")[index % 2], ("day",)[: index % 3], memory)]
        )
        results.append(result)
        memory = result.memory
    return results


def test_result_has_the_manifests_heads(engine):
    for result in run_conversation(engine):
        assert {head: len(values) for head, values in result.heads.items()} == {
            head: len(names) for head, names in engine.manifest.heads.items()
        }
        assert all(0 <= probability <= 1 for values in result.heads.values() for probability in values)
        assert sum(result.heads["emotion"]) == pytest.approx(1, abs=1e-4)


def test_explicit_abuse_is_scored_as_abusive(engine):
    [result] = engine.step([build_user_turn("You useless idiot.")])
    assert max(zip(result.heads["emotion"], engine.manifest.heads["emotion"], strict=True))[1] == "abusive"


def test_memory_size_is_independent_of_conversation_and_turn_length(engine):
    [size] = {len(result.memory) for result in run_conversation(engine)}
    assert size > 0


def test_memory_of_earlier_turns_affects_the_result(engine):
    [previous_result] = engine.step([InferenceInput("Sorry, I could not book that.", "system", (), b"")])
    initial_result, context_result = engine.step(
        [build_user_turn("Try again."), build_user_turn("Try again.", previous_result.memory)]
    )
    assert initial_result.heads["emotion"] != context_result.heads["emotion"]


@settings(derandomize=True, deadline=None, max_examples=10, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(TEXTS) | st.text(max_size=40), max_size=8))
def test_result_does_not_depend_on_its_batch(engine, texts):
    [first_result] = engine.step([build_user_turn("Hello.")])
    inputs = [
        build_user_turn(text, first_result.memory if index % 2 else b"") for index, text in enumerate(texts)
    ]
    assert engine.step(inputs) == [engine.step([turn])[0] for turn in inputs]


def test_rows_in_one_graph_run_have_exactly_their_unbatched_results(engine):
    words = (TEXTS[2] + " " + TEXTS[0]).split()
    [first_result] = engine.step([build_user_turn("Hello.")])
    inputs = [
        InferenceInput(
            " ".join(words[start:stop] * repeat_count), speaker, (), first_result.memory if start % 2 else b""
        )
        for start in range(5)
        for stop, repeat_count in ((5, 1), (14, 1), (16, 11))
        for speaker in ("user", "system")
    ]
    assert engine.step(inputs) == [engine.step([turn])[0] for turn in inputs]


def test_batch_above_tritons_maximum_size_returns_results_in_order(engine):
    texts = [TEXTS[index % 3] for index in range(300)]
    expected_by_text = {text: engine.step([build_user_turn(text)])[0] for text in set(texts)}
    assert engine.step([build_user_turn(text) for text in texts]) == [
        expected_by_text[text] for text in texts
    ]


def test_memory_from_another_model_raises_model_changed_error(engine):
    [result] = engine.step([build_user_turn("Hello.")])
    with pytest.raises(ModelChangedError):
        engine.step([build_user_turn("Hello.", bytes(byte ^ 1 for byte in result.memory))])


def test_triton_gives_exactly_the_in_process_results(onnx_engine, triton):
    engine = TritonEngine(triton.address)
    assert engine.manifest == onnx_engine.manifest
    assert run_conversation(engine) == run_conversation(onnx_engine)


def test_engine_reports_its_execution_provider(engine):
    assert engine.manifest
    assert engine.provider == "CPUExecutionProvider"


def test_memory_of_the_wrong_size_raises_an_error_with_both_sizes(engine):
    [result] = engine.step([build_user_turn("Hello.")])
    size = len(result.memory)
    with pytest.raises(ValueError, match=f"memory has {size + 1} bytes; expected 0 or {size}"):
        engine.step([build_user_turn("Hello.", result.memory + b"x")])
