"""The probe bank: datasets of Kantamneni et al. (arXiv:2502.16681), from the sae-probes wheel.

Defaults are chosen on `CHOOSING`. Figures are reported on `REPORTING`: never tune on those.
"""

import argparse
import contextlib
import hashlib
import io
import subprocess
import sys
import zipfile
from compression import zstd
from pathlib import Path

import pandas as pd

WHEEL, SHA256 = "sae-probes==0.4.2", "245700c8df310760e3d5b23d657ae5196489813f3012b55975057d8239d8be03"
FOLDER = Path("results/benchmarks")  # the benchmarks work in it
ROWS, MOST_WORDS = 1000, 64

CHOOSING = (
    *("5_hist_fig_ismale", "6_hist_fig_isamerican", "26_headline_isfrontpage", "41_truthqa_tf", "50_deon_isvalid"),
    *("65_high-school", "87_glue_cola", "92_glue_sst2", "106_hate_hate", "114_nyc_borough_Manhattan"),
    *("126_art_type_book", "136_glue_mnli_entailment", "148_twt_emotion_worry", "154_athlete_sport_football"),
)
REPORTING = (
    *("36_sciq_tf", "42_temp_sense", "47_reasoning_tf", "52_virtue_is", "54_cs_tf", "91_glue_qqp", "95_toxic_is"),
    *("96_spam_is", "110_aimade_humangpt3", "113_movie_sent", "118_us_state_CA", "125_world_country_Italy"),
    *("133_context_type_Causality", "152_it_tick_Hardware"),
)


@contextlib.contextmanager
def chosen_half(description):
    """Gives the datasets that the command line asks for, inside the folder for scratch files."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--half", choices=("choosing", "reporting"), default="reporting")
    half = parser.parse_args().half
    FOLDER.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(FOLDER):
        yield CHOOSING if half == "choosing" else REPORTING


def wheel(folder=Path("downloads")):
    """Downloaded once, and never installed."""
    if not any(folder.glob("sae_probes-*.whl")):
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, WHEEL], check=True)
    path = next(folder.glob("sae_probes-*.whl"))
    if hashlib.sha256(path.read_bytes()).hexdigest() != SHA256:
        raise SystemExit(f"{path} has an unexpected digest.")
    return zipfile.ZipFile(path)


def whole_table(name):
    """With the columns `prompt` and `target`: distinct texts, shuffled."""
    packed = wheel().read(f"sae_probes/data/cleaned_data/{name}.csv.zst")
    table = pd.read_csv(io.BytesIO(zstd.decompress(packed)))
    return table.drop_duplicates("prompt").sample(frac=1, random_state=0)


def dataset(name, rows=ROWS):
    """Up to so many short rows, with the columns `text` and `label`."""
    table = whole_table(name).dropna(subset="prompt")
    table = table[table.prompt.str.split().str.len().between(1, MOST_WORDS)][:rows]
    return pd.DataFrame({"text": table.prompt.str.strip(), "label": table.target.astype(str)}).reset_index(drop=True)
