"""Runs onnxruntime's converters on published models: python convert_language_models.py FOLDER [NAME ...]"""

import sys
from pathlib import Path

import transformers
from onnxruntime.transformers import convert_generation
from onnxruntime.transformers.models.whisper import convert_to_onnx as convert_whisper

# The converter exports at an opset that has no fused attention.
transformers.GPT2PreTrainedModel._supports_sdpa = False
# Its optimiser gives T5 an operator that only onnxruntime's CUDA provider has.
export_t5 = convert_generation.export_t5_onnx_models
convert_generation.export_t5_onnx_models = lambda **options: export_t5(**options | {"optimize_onnx": False})
# Their own checks of the result would need more packages, and fetch a data set.
convert_generation.test_gpt_model = convert_generation.test_t5_model = lambda *_, **__: None
convert_whisper.WhisperHelper.verify_onnx = lambda *_: 0

GPT2 = "-m distilbert/distilgpt2"
FORMS = {
    "gpt2_beams": f"{GPT2} --num_beams 3 --output_sequences_scores --no_repeat_ngram_size 2",
    "gpt2_greedy": f"{GPT2} --num_beams 1 --num_return_sequences 1",
    "gpt2_sampling": f"{GPT2} --num_beams 1 --num_return_sequences 1 --top_p 0.8 --seed",
    "t5": "-m google-t5/t5-small --model_type t5 --output_sequences_scores",
    "whisper": "-m openai/whisper-tiny --use_external_data_format --optimize_onnx --use_logits_processor "
    "--use_forced_decoder_ids --output_sequence_scores",
}

for name in sys.argv[2:] or FORMS:
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True)
    options = [*FORMS[name].split(), "--cache_dir", str(folder.parent / "downloads")]
    if name == "whisper":
        convert_whisper.main([*options, "--output", str(folder)])
    else:
        convert_generation.main([*options, "--output", f"{folder}/model.onnx"])
