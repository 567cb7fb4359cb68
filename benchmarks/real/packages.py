"""Published packages, called as their users call them. `benchmarks/real_inputs.py` races these functions."""

import dataclasses
import os

import numpy as np


def ocr():
    from rapidocr import RapidOCR

    return RapidOCR(params={"Global.log_level": "error"})


def read_text(engine, least_score):
    import cv2

    page = np.full((96, 320, 3), 255, np.uint8)
    cv2.putText(page, "Hello 42", (10, 60), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 3)
    return engine(page, text_score=least_score).txts


def voice():
    from piper import PiperVoice

    return PiperVoice.load(os.environ["PIPER_VOICE"])


def speak(voice, text):
    from piper import SynthesisConfig

    steady = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return [chunk.audio_float_array for chunk in voice.synthesize(text, steady)]


def embedder():
    from fastembed import TextEmbedding

    return TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=os.environ["MINILM_FOLDER"])


def embed(embedder, text):
    return list(embedder.embed([text]))


def identifier():
    from magika import Magika

    return Magika()


def identify(magika, text):
    prediction = magika.identify_bytes(8 * text.encode()).prediction
    return dataclasses.asdict(prediction)
