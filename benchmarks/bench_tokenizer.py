"""The tokenizer job and featmill.Tokenizer, beside SentencePiece, gigatoken and Hugging Face tokenizers."""

import io
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import sentencepiece

from debian_corpus import get_chinese_corpus, get_english_corpus, resize_corpus
from featmill.tokenizer.export import create_output_files
from featmill.tokenizer.model_files import schema
from featmill.tokenizer.tokenizer import Tokenizer
from harness import Bench, Measurement, build_featmill_command, build_script_command, time_call, time_process
from peers_tokenizer import OPTIONS

_HUGGING_FACE_WITH_TRAINERS = "tokenizers==0.23.3"
_GIGATOKEN = "gigatoken==0.10.0"
_CORPORA = {"English": get_english_corpus, "Chinese": get_chinese_corpus}
_MODEL_TRAINING_LINES = 40_000
_MEMORY_SCRIPT = """
import sys, featmill
featmill.Tokenizer.load(sys.argv[1]).encode([open(sys.argv[2], "rb").read()])
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def bench_tokenizer_training(bench: Bench) -> None:
    """BPE with 8,000 pieces on text that does not repeat: whole process, no sampling, every core."""
    _time_job(bench, resize_corpus(bench, get_english_corpus(bench), 300_000), "in-process")  # compiles the kernels
    for language, get_corpus in _CORPORA.items():
        text = get_corpus(bench)
        peer = time_process(
            build_script_command("peers_tokenizer.py", "sentencepiece", text, bench.reset_output("peer"), "bpe"), text
        )
        for executor in ("spark", "in-process") if language == "English" else ("in-process",):
            measured = _time_job(bench, text, executor)
            if (
                len({(bench.data_directory / name / "tokenizer.vocab").read_bytes() for name in ("output", "peer")})
                != 1
            ):
                raise AssertionError("the job's vocabulary differs from SentencePiece's")
            label = f"BPE on {_format_size(text)} of {language}, {executor}"
            bench.report_speedup(label, measured.seconds, "SentencePiece", peer.seconds)
            bench.report_value("its memory", measured.peak_mb, "MB")
        bench.report_value("SentencePiece's memory", peer.peak_mb, "MB")


def bench_hugging_face_training(bench: Bench) -> None:
    """As bench_tokenizer_training, beside a trainer that learns a different vocabulary."""
    text = get_english_corpus(bench)
    package = _install_package(bench, _HUGGING_FACE_WITH_TRAINERS, "--no-deps")
    peer = time_process(
        build_script_command("peers_tokenizer.py", "hugging-face", text, bench.reset_output("peer"), package), text
    )
    seconds = _time_job(bench, text, "spark").seconds
    bench.report_speedup(
        f"BPE on {_format_size(text)} of English, spark", seconds, _HUGGING_FACE_WITH_TRAINERS, peer.seconds
    )


def bench_tokenizer_encoding(bench: Bench) -> None:
    """One cold call on a whole corpus with 8,000 BPE pieces; time_encoding.py says what the timer covers."""
    for language, target in (("English", 2), ("Chinese", 1.3)):
        text = _CORPORA[language](bench)
        model = _get_model(bench, language, "bpe")
        label = f"Tokenizer.encode, {_format_size(text)} of {language}"
        ((warm_seconds, _),) = _time_encoder("featmill-warm", model, 2, text)
        ((seconds, digest),) = _time_encoder("featmill", model, 2, text)
        ((library_seconds, expected_digest),) = _time_encoder("sentencepiece", model, 1, text)
        if digest != expected_digest:
            raise AssertionError(f"{label}: the ids differ from SentencePiece's")
        bench.report_speedup(label, seconds, "SentencePiece", library_seconds)
        # gigatoken needs awkward, whose Numba extension would be loaded into every featmill process beside it.
        gigatoken_environment = os.environ | {"PYTHONPATH": str(_install_package(bench, _GIGATOKEN))}
        ((peer_seconds, _),) = _time_encoder("gigatoken", model, 2, text, environment=gigatoken_environment)
        bench.report_speedup(label, seconds, _GIGATOKEN, peer_seconds, target * bench.is_large)
        ((peer_seconds, _),) = _time_encoder("tokenizers", _get_json_model(bench, model), 2, text)
        bench.report_speedup(
            label, seconds, f"tokenizers=={version('tokenizers')}", peer_seconds, target * bench.is_large
        )
        bench.report_value("the same with Numba and the kernels already loaded", warm_seconds, "s")


def bench_tokenizer_unigram(bench: Bench) -> None:
    """As bench_tokenizer_encoding, with a unigram model."""
    text, model = get_english_corpus(bench), _get_model(bench, "English", "unigram")
    ((seconds, digest),) = _time_encoder("featmill", model, 2, text)
    ((peer_seconds, expected_digest),) = _time_encoder("sentencepiece", model, 2, text)
    label = f"Tokenizer.encode, unigram, {_format_size(text)} of English"
    if digest != expected_digest:
        raise AssertionError(f"{label}: the ids differ from SentencePiece's")
    bench.report_speedup(label, seconds, "SentencePiece", peer_seconds, 1)


def bench_tokenizer_sizes(bench: Bench) -> None:
    """As bench_tokenizer_encoding for each input size, beside the library's own batch call."""
    sizes = [10**exponent for exponent in range(3, 8 if bench.is_large else 6)]
    for language, model_type in (("English", "bpe"), ("Chinese", "bpe"), ("English", "unigram")):
        model = _get_model(bench, language, model_type)
        for repeats, group in ((15, sizes[:3]), (5, sizes[3:4]), (1, sizes[4:])):
            texts = [resize_corpus(bench, _CORPORA[language](bench), size) for size in group]
            results = [_time_encoder(encoder, model, repeats, *texts) for encoder in ("featmill", "sentencepiece")]
            for text, (seconds, digest), (peer_seconds, expected_digest) in zip(texts, *results, strict=True):
                label = f"Tokenizer.encode, {model_type}, {_format_size(text)} of {language}"
                if digest != expected_digest:
                    raise AssertionError(f"{label}: the ids differ from SentencePiece's")
                bench.report_speedup(label, seconds, "SentencePiece", peer_seconds, 1)


def bench_tokenizer_calls(bench: Bench) -> None:
    """Decoding a batch, and encoding one line in each call, in this process with both models loaded."""
    model = _get_model(bench, "English", "bpe").read_bytes()
    tokenizer, library = Tokenizer(model), sentencepiece.SentencePieceProcessor(model_proto=model, num_threads=1)
    text = resize_corpus(bench, get_english_corpus(bench), 20_000_000 if bench.is_large else 300_000)
    lines = text.read_bytes().splitlines()
    ids = tokenizer.encode(lines)
    lists = ids.to_pylist()
    peer_seconds = time_call(lambda: library.decode(lists), 2)
    for name, rows in ("Arrow", ids), ("lists", lists):
        title = f"Tokenizer.decode, {_format_size(text)} from {name}"
        bench.report_speedup(title, time_call(partial(tokenizer.decode, rows), 2), "SentencePiece", peer_seconds, 1)
    seconds = time_call(lambda: [tokenizer.encode([line]) for line in lines[:2000]])
    peer_seconds = time_call(lambda: [library.encode(line) for line in lines[:2000]])
    bench.report_speedup("Tokenizer.encode, 2,000 lines one by one", seconds, "SentencePiece", peer_seconds)


def bench_tokenizer_memory(bench: Bench) -> None:
    """The peak resident memory of a process that encodes one long document."""
    content = get_english_corpus(bench).read_bytes()
    documents = {
        "one document": content[:50_000_000],
        "text without spaces": b"".join(content[:30_000_000].split())[:20_000_000],
        "one repeated character": b"-" * min(len(content), 20_000_000),
    }
    for name, document in documents.items():
        path = bench.data_directory / "document.txt"
        path.write_bytes(document)
        command = [sys.executable, "-c", _MEMORY_SCRIPT, _get_model(bench, "English", "bpe"), path]
        peak_mb = int(subprocess.check_output(command)) * 1024 / 1e6
        bench.report_value(f"Tokenizer.encode, {_format_size(path)} of {name}", peak_mb, "MB", 500)
        path.unlink()


def bench_tokenizer_udf(bench: Bench) -> None:
    """A cached DataFrame of English in a running session, beside a pandas UDF over the library's batch call."""
    import pandas as pd
    from pyspark.sql import functions as F

    from featmill import udfs
    from featmill.spark.session import start_session

    text = resize_corpus(bench, get_english_corpus(bench), 20_000_000 if bench.is_large else 300_000)
    model = _get_model(bench, "English", "bpe").read_bytes()

    def encode_with_library(texts: pd.Series) -> pd.Series:
        return pd.Series(sentencepiece.SentencePieceProcessor(model_proto=model).encode(list(texts), num_threads=1))

    spark = start_session("featmill benchmarks", "local[*]")
    try:
        frame = spark.read.text(str(text)).repartition(spark.sparkContext.defaultParallelism).cache()

        def time_udf(udf: Callable) -> float:
            return time_call(lambda: frame.select(F.sum(F.size(udf("value")))).collect(), 2)

        seconds = time_udf(udfs.encode(Tokenizer(model)))
        peer_seconds = time_udf(F.pandas_udf(encode_with_library, "array<int>"))
    finally:
        spark.stop()
    bench.report_speedup(f"udfs.encode, {_format_size(text)} of English", seconds, "pandas UDF", peer_seconds)


def _time_encoder(
    encoder: str, model: Path, repeats: int, *texts: Path, environment: dict[str, str] | None = None
) -> list[tuple[float, str]]:
    command = build_script_command("time_encoding.py", encoder, model, repeats, *texts)
    return json.loads(subprocess.check_output(list(map(str, command)), env=environment))


def _time_job(bench: Bench, text: Path, executor: str) -> Measurement:
    return time_process(
        build_featmill_command("tokenizer", "--input", text, "--output", bench.reset_output(), "--executor", executor),
        text,
    )


def _get_model(bench: Bench, language: str, model_type: str) -> Path:
    """Return a model that the library trains on evenly spaced lines of the whole corpus of `language`."""

    def train_model(path: Path) -> None:
        lines = _CORPORA[language](Bench(bench.data_directory, is_large=True)).read_bytes().splitlines()
        model = io.BytesIO()
        sentences = iter(lines[:: len(lines) // _MODEL_TRAINING_LINES + 1])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences, model_writer=model, model_type=model_type, minloglevel=2, **OPTIONS
        )
        path.write_bytes(model.getvalue())

    return bench.cache_input(f"{language.lower()}-{model_type}.model", train_model)


def _get_json_model(bench: Bench, model: Path) -> Path:
    """Return `model` as a tokenizer.json with plain NFKC, which is faster than applying the model's own rules too."""

    def convert_model(path: Path) -> None:
        definition = json.loads(create_output_files(schema.ModelProto.FromString(model.read_bytes()))["tokenizer.json"])
        steps = definition["normalizer"]["normalizers"]
        steps[:] = [step for step in steps if step["type"] != "Precompiled"]
        path.write_text(json.dumps(definition))

    return bench.cache_input(f"{model.stem}.json", convert_model)


def _install_package(bench: Bench, requirement: str, *flags: str) -> Path:
    """Return a directory of its own in which `requirement` is installed."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", *flags, requirement, "--target"]
    return bench.cache_input(requirement, lambda path: subprocess.run([*pip, path], check=True, capture_output=True))


def _format_size(text: Path) -> str:
    size = text.stat().st_size
    return f"{size / 1e6:.3g} MB" if size > 500_000 else f"{size / 1e3:.3g} KB"
