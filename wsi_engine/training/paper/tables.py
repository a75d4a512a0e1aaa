"""Tables 3, 4 and 5 and Figure 8 of Gertych et al. 2015, made again from any labelled data."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from distributed import Client

from wsi_engine.engine.cluster import broadcast
from wsi_engine.models.texture_descriptors import DESCRIPTORS, TextureExtractor
from wsi_engine.settings import TextureSettings
from wsi_engine.training import metrics
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.discovery import find_fields
from wsi_engine.training.folds import split_fields
from wsi_engine.training.paper import experiments

STROMA_FIGURES = (
    "jaccard_stroma",
    "jaccard_epithelium",
    "overlap_stroma",
    "overlap_epithelium",
    "rand_epithelium",
)
GLAND_FIGURES = "jaccard_benign", "overlap_benign", "jaccard_cancer", "overlap_cancer", "rand"
HEADLINE_FIGURES = "jaccard_epithelium", "jaccard_benign", "jaccard_cancer"
SAMPLE_SHARES = 0.005, 0.02, 0.05, 0.25, 1.0
FIGURE_SETTING = TextureSettings(descriptor=8, window=64)
TREE_COUNTS = 3, 5, 10, 15, 20, 30


class Table(NamedTuple):
    title: str
    figures: Sequence[str]
    rows: Mapping[str, Mapping[str, metrics.Summary]]


class PaperResults(NamedTuple):
    tables: dict[str, Table]
    errors: dict[str, dict[str, float]]  # the curves of Figure 8a
    experiment: experiments.Experiment


def run_experiments(
    client: Client,
    dataset: Dataset,
    folds: int = 3,
    windows: Sequence[int] = (64, 128, 256),
    descriptors: Sequence[int] = tuple(DESCRIPTORS),
) -> PaperResults:
    """Run every experiment on one dataset."""
    mpp = TextureExtractor(TextureSettings()).layout.mpp
    fields = find_fields(client, [dataset], mpp)
    experiment = experiments.Experiment(fields, split_fields(client, fields, mpp, folds))
    shared = broadcast(client, experiment)
    grid = {
        f"W {window}, descriptor {number}": TextureSettings.model_validate({"window": window, "descriptor": number})
        for window, number in product(windows, descriptors)
    }
    first_stages = {
        f"SVM, {count} windows": TextureSettings(descriptor=2, stroma_windows=count) for count in (60, 92, 152, 600)
    } | {
        f"SVM, 152 windows, step 8, {'interpolated' if flag else 'not interpolated'}": TextureSettings(
            descriptor=2, stroma_windows=152, lattice_step=8, interpolate=flag
        )
        for flag in (True, False)
    }
    shares = {f"{share:.1%}": FIGURE_SETTING.model_copy(update={"sample_share": share}) for share in SAMPLE_SHARES}
    trials, stages, sampled, baseline, by_trees = client.gather(
        [
            *(
                {
                    name: client.submit(experiments.try_setting, shared, each, **options)
                    for name, each in settings.items()
                }
                for settings, options in (
                    (grid, {"nested": True}),
                    (first_stages, {}),
                    (shares, {"tested": False}),
                )
            ),
            client.submit(experiments.try_color_ratios, shared),
            client.submit(experiments.out_of_bag_by_trees, shared, FIGURE_SETTING, TREE_COUNTS),
        ]
    )

    def table(title: str, figures: Sequence[str], rows: Mapping[str, np.ndarray]) -> Table:
        groups = [field.group for field in fields]
        return Table(title, figures, {name: metrics.summarize(confusions, groups) for name, confusions in rows.items()})

    names = list(grid)
    chosen, choices = experiments.choose_inside_folds(experiment, [trials[name] for name in names])
    best = max(names, key=lambda name: experiments.merit(trials[name].tested))
    by_fit = sorted(names, key=lambda name: experiments.merit(trials[name].trained))
    tables = {
        "headline": table(
            "Cross-validated, with the setting chosen inside the folds",
            HEADLINE_FIGURES,
            {
                f"chosen inside the folds ({'; '.join(names[choice] for choice in choices)})": chosen,
                f"best in hindsight ({best})": trials[best].tested,
            },
        ),
        "table-3": table(
            "Table 3. Stroma against epithelium, cross-validated",
            STROMA_FIGURES,
            {"Chen's color ratios": baseline} | {name: stages[name].tested for name in first_stages},
        ),
        "table-4": table(
            "Table 4. Benign against cancer, on the training images",
            GLAND_FIGURES,
            {
                f"worst ({by_fit[0]})": trials[by_fit[0]].trained,
                f"best ({by_fit[-1]})": trials[by_fit[-1]].trained,
            },
        ),
        "table-5": table(
            "Table 5. Benign against cancer, cross-validated",
            GLAND_FIGURES,
            {name: trials[name].tested for name in names},
        ),
        "figure-8b": table(
            "Figure 8b. Share of samples, on the training images",
            GLAND_FIGURES[:4],
            {name: sampled[name].trained for name in shares},
        ),
    }
    errors = {
        "Out-of-bag error by trees, %": {
            str(count): 100 * error for count, error in zip(TREE_COUNTS, by_trees, strict=True)
        },
        "Out-of-bag error by share of samples, %": {name: 100 * sampled[name].out_of_bag_error for name in shares},
    }
    return PaperResults(tables, errors, experiment)
