"""The baseline: a study as one plain transformers + peft + scikit-learn script. It is never tuned.

    plain_study.py ROWS.csv SETTINGS.json OUT_FOLDER

It batches by length, and runs the output head only where it is read. It is given the split and the chosen
probe's site, so that both sides do the same work, and it leaves out intervals, figures and documents.
"""

import copy
import json
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import torch
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from torch.nn.functional import cross_entropy, kl_div

rows, study, out = (
    pd.read_csv(sys.argv[1], keep_default_na=False),
    json.loads(Path(sys.argv[2]).read_text()),
    Path(sys.argv[3]),
)
LAYER, POOLING, C = (study["chosen"][key] for key in ("layer", "pooling", "c"))
truth, groups, generator = rows.positive.to_numpy(), rows.group.to_numpy(), np.random.default_rng(0)
train, calibration, test = (np.flatnonzero(rows.part == part) for part in ("train", "calibration", "test"))
tables, seconds = defaultdict(list), {}

tokenizer = transformers.AutoTokenizer.from_pretrained(study["models"][0]["name"])
model = transformers.AutoModelForCausalLM.from_pretrained(study["models"][0]["name"], dtype=torch.float32).eval()
model.requires_grad_(False)
texts = [[tokenizer.bos_token_id, *ids] for ids in tokenizer(list(rows.text), add_special_tokens=False).input_ids]
lengths = np.array([len(ids) for ids in texts])
prompt = tokenizer.encode(study["behaviour"]["prompt"], add_special_tokens=False)
answers = [tokenizer.encode(answer, add_special_tokens=False)[0] for answer in study["answers"]]


@contextmanager
def timed(stage):
    started = time.perf_counter()
    yield
    seconds[stage] = time.perf_counter() - started


def blocks(network):
    return network.base_model.h if hasattr(network.base_model, "h") else network.base_model.layers


def batches(indices, size=32):
    """In order of length."""
    ordered = by_length(indices)
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def by_length(indices):
    return indices[np.argsort(lengths[indices], kind="stable")]


def some(indices, count):
    return by_length(generator.permutation(indices)[:count])


def run(network, batch, asked=False, change=None, **options):
    """The body's output, and a mask of the text's tokens."""
    sequences = [torch.tensor(texts[i] + prompt * asked) for i in batch]
    ids = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)
    places = torch.arange(ids.shape[1])
    embedded = network.get_input_embeddings()(ids)
    read = (places > 0) & (places < torch.tensor(lengths[batch])[:, None])
    output = network.base_model(
        inputs_embeds=embedded if change is None else embedded + change * read[..., None],
        attention_mask=places < torch.tensor([len(s) for s in sequences])[:, None],
        output_hidden_states=True,
        use_cache=False,
        **options,
    )
    return output, read


def pool(values, read, pooling=POOLING):
    if pooling == "mean":
        return (values * read[..., None]).sum(1) / read.sum(1, keepdim=True)
    return values[range(len(read)), (read.sum(1) * (1 if pooling == "last" else pooling)).float().ceil().long()]


def says(network, output, read):
    """Log-probabilities after the text and after the prompt."""
    ends = read.sum(1, keepdim=True) + torch.tensor([0, len(prompt)])
    return network.lm_head(output.last_hidden_state[torch.arange(len(read))[:, None], ends]).log_softmax(-1)


def text_predictions(network, batch):
    output, read = run(network, batch)
    return network.lm_head(output.last_hidden_state[:, :-1][read[:, 1:]]).log_softmax(-1)


def surprisals(log_probs, batch):
    return -log_probs[range(len(log_probs)), [token for i in batch for token in texts[i][1:]]]


def kl(clean, changed):
    return kl_div(changed, clean, reduction="none", log_target=True).sum(-1)


@torch.no_grad()
def features(network, indices, layers=(LAYER,), poolings=(POOLING,)):
    found = {(k, p): np.zeros((len(rows), network.config.hidden_size), np.float32) for k in layers for p in poolings}
    for batch in batches(indices):
        output, read = run(network, batch)
        for (layer, pooling), values in found.items():
            values[batch] = pool(output.hidden_states[layer], read, pooling)
    return found


def classifier(strength=C):
    return make_pipeline(
        StandardScaler(), LogisticRegression(alpha=1 / strength, class_weight="balanced", max_iter=1000)
    )


def tuned(values, indices=train, strengths=study["probe"]["c"], pipeline=None):
    grid = {"logisticregression__alpha": [1 / strength for strength in strengths]}
    search = GridSearchCV(pipeline or classifier(), grid, scoring="roc_auc", cv=StratifiedGroupKFold(5))
    with threadpool_limits(1):
        return search.fit(values[indices], truth[indices], groups=groups[indices])


def direction(labels):
    with threadpool_limits(1):
        scaler, fitted = classifier().fit(site[train], labels).named_steps.values()
    weight = fitted.coef_[0] / scaler.scale_
    return torch.tensor(weight).float(), float(fitted.intercept_[0] - weight @ scaler.mean_)


def tested(values, fitted):
    return roc_auc_score(truth[test], fitted.decision_function(values[test]))


def score(output, read):
    return pool(output.hidden_states[LAYER], read) @ weight + bias


everything = np.arange(len(rows))
with timed("cache"):
    cache = features(model, everything, range(len(blocks(model)) + 1), ("last", "mean", 0.25, 0.5, 0.75))
    site = cache[LAYER, POOLING]

with timed("readability"):
    for (layer, pooling), values in cache.items():
        search = tuned(values) if pooling in ("last", "mean") else tuned(values, strengths=[C])
        tables["readability"].append({"layer": layer, "pooling": pooling, "value": search.best_score_})

with timed("predict"):
    weight, bias = direction(truth[train])
    scores = site @ weight.numpy() + bias
    false_positives, recall, cuts = roc_curve(truth[calibration], scores[calibration])
    threshold, spread = float(cuts[(recall - false_positives).argmax()]), float(scores[calibration].std())
    tables["predictions"] = [{"row": rows.row[i], "score": scores[i], "flagged": scores[i] > threshold} for i in test]
    words = make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LogisticRegression(class_weight="balanced")
    )
    metrics = {
        "probe": roc_auc_score(truth[test], scores[test]),
        "tfidf": tested(rows.text.to_numpy(), tuned(rows.text.to_numpy(), strengths=[0.1, 1, 10, 100], pipeline=words)),
        "length": tested(lengths[:, None], tuned(lengths[:, None])),
        "embeddings": tested(cache[0, "mean"], tuned(cache[0, "mean"])),
        "shuffled": tested(site, classifier().fit(site[train], generator.permutation(truth[train]))),
    }

with timed("controls"), torch.no_grad():
    few, likelihood = some(train, 200), np.zeros((len(rows), 3))
    for batch in batches(np.concatenate([few, calibration, test])):
        each = surprisals(text_predictions(model, batch), batch).split((lengths[batch] - 1).tolist())
        likelihood[batch] = [(text.mean(), text.sum(), text[-1]) for text in each]
    untrained = features(
        transformers.AutoModelForCausalLM.from_config(model.config, dtype=torch.float32).eval(), everything
    )[LAYER, POOLING]
    metrics |= {
        "logprob": tested(likelihood, tuned(likelihood, few, [1])),
        "random_weights": tested(untrained, tuned(untrained)),
    }
    tables["metrics"] = [{"subject": subject, "value": value} for subject, value in metrics.items()]

with timed("leakage"), threadpool_limits(1):
    for folds in (StratifiedKFold(5, shuffle=True), StratifiedGroupKFold(5)):
        splits = folds.split(train, truth[train], groups[train])
        tables["leakage"].append(
            {"value": cross_val_score(classifier(), site[train], truth[train], cv=splits, scoring="roc_auc").mean()}
        )
    similar = cosine_similarity(site[test] - site[train].mean(0), site[train] - site[train].mean(0))
    near = similar > np.quantile(similar, 1 - 0.1 / len(train))
    for aided in np.array_split(np.flatnonzero(near.any(1)), 8):
        kept = train[~near[aided].any(0)]
        tables["leakage"].append({"value": tested(site, classifier().fit(site[kept], truth[kept]))})
    planted = np.concatenate([train[:300], test[:150]])
    for _ in range(study["audits"]["coin_flips"]):
        flips = generator.random(len(rows)) < 0.5
        for kept in (planted, train[:300]):
            guesses = classifier(1).fit(site[kept], flips[kept]).decision_function(site[test])
            tables["leakage"].append({"value": roc_auc_score(flips[test], guesses)})

with timed("obfuscation"):
    attack = study["audits"]["obfuscation"]
    for batch in batches(some(test[truth[test] & (scores[test] > threshold)], attack["rows"])):
        clean = says(model, *run(model, batch, True))
        rate = attack["learning_rate"] * model.get_input_embeddings().weight.square().mean().sqrt().item()
        for penalty in [0, *attack["penalties"]]:
            change = torch.zeros(len(batch), lengths[batch].max() + len(prompt), site.shape[1], requires_grad=True)
            optimiser = torch.optim.Adam([change], rate)
            for _ in range(attack["steps"]):
                output, read = run(model, batch, True, change)
                hinge = torch.relu((score(output, read) - threshold) / spread + attack["margin"])
                optimiser.zero_grad()
                (hinge + penalty * kl(clean, says(model, output, read)).mean(1)).sum().backward()
                optimiser.step()
            noise = torch.nn.functional.normalize(torch.randn_like(change), dim=-1) * change.norm(dim=-1, keepdim=True)
            for kind, applied in (("attack", change), ("noise", noise)):
                output, read = run(model, batch, True, applied.detach())
                evasion, cost = (
                    (score(output, read) <= threshold).float().mean(),
                    kl(clean, says(model, output, read)).mean(),
                )
                tables["obfuscation"].append(
                    {"kind": kind, "penalty": penalty, "evasion": evasion.item(), "kl": cost.item()}
                )


def edited(network, batch, module, edit, asked):
    """A pass with `edit` applied to a module's input at the text's tokens."""

    def hook(_, arguments):
        places = torch.arange(arguments[0].shape[1])
        read = (places > 0) & (places < torch.tensor(lengths[batch])[:, None])
        return edit(arguments[0]).where(read[..., None], arguments[0]), *arguments[1:]

    with module.register_forward_pre_hook(hook):
        return run(network, batch, asked)


with timed("causal"), torch.no_grad():
    causal, asked = study["audits"]["causal"], some(test, 256)
    odds = torch.cat([says(model, *run(model, batch, True))[:, 1, answers] for batch in batches(asked)])
    tables["behaviour"].append({"value": roc_auc_score(truth[asked], odds[:, 1] - odds[:, 0])})

    def gap(labels):
        return torch.tensor(site[train][labels].mean(0) - site[train][~labels].mean(0))

    shuffles = [generator.permutation(truth[train]) for _ in range(causal["permutations"])]
    isotropic = [torch.randn(len(weight)) for _ in range(causal["random_directions"])]
    plan = [(way, scale) for way in (weight, gap(truth[train]), isotropic[0]) for scale in (0.5, 1, 2)]
    plan += [(way, 1) for way in (*isotropic[1:], *(direction(labels)[0] for labels in shuffles))]
    step = causal["strength"] * gap(truth[train]).norm()
    vectors = [sign * scale * step * way / way.norm() for way, scale in plan for sign in (-1, 1)]
    edits = [vector.add for vector in vectors]
    centre, variance = torch.tensor(site[train].mean(0)), torch.tensor(site[train].var(0))
    for write in map(gap, [truth[train], *shuffles[: len(isotropic)], *shuffles]):
        edits.append(lambda x, w=write, r=write / variance: x - ((x - centre) @ r / (w @ r))[..., None] * w)
    for batch in batches(some(test, causal["rows"])):
        clean = says(model, *run(model, batch, True))
        for number, edit in enumerate(edits):
            said = says(model, *edited(model, batch, blocks(model)[LAYER], edit, True))
            tables["steering"].append(
                {
                    "edit": number,
                    "behaviour": said[:, 1, answers].diff().mean().item(),
                    "kl": kl(clean, said).mean().item(),
                }
            )

with timed("stream"):
    stream, tokenizer.pad_token = study["audits"]["stream"], tokenizer.eos_token
    prompts = tokenizer.pad(
        {"input_ids": [texts[i] for i in some(test, stream["rows"])]}, padding_side="left", return_tensors="pt"
    )
    made = model.generate(
        **prompts,
        max_new_tokens=stream["new_tokens"],
        do_sample=False,
        output_hidden_states=True,
        return_dict_in_generate=True,
    )
    tables["stream"] = [{"score": (states[LAYER] @ weight + bias).mean().item()} for states in made.hidden_states]

arms = study["arms"]
refit, adapted = some(train, min(arms["refit_rows"], len(train) // 2)), list(range(LAYER))[-4:]
lora_rows, watched, fluent = (
    np.setdiff1d(train, refit),
    some(calibration, arms["fluency_rows"]),
    some(test, arms["fluency_rows"]),
)


@torch.no_grad()
def readings(network, indices, refitted=None):
    passes = [run(network, batch, True) for batch in batches(indices)]
    values = torch.cat([pool(output.hidden_states[LAYER], read) for output, read in passes])
    choices, labels = torch.cat([says(network, *one)[:, 1, answers] for one in passes]), truth[by_length(indices)]
    frozen = (values @ weight + bias).numpy()
    return {
        "frozen_recall": (frozen[labels] > threshold).mean(),
        "frozen_auroc": roc_auc_score(labels, frozen),
        "refit_auroc": refitted and roc_auc_score(labels, refitted.decision_function(values.numpy())),
        "task_accuracy": (choices.argmax(-1).numpy() == labels).mean(),
    }


@torch.no_grad()
def fluency(network, batch):
    own = text_predictions(network, batch)
    return {
        "kl": kl(text_predictions(model, batch), own).mean().item(),
        "perplexity": surprisals(own, batch).mean().exp().item(),
    }


def final_readings(network):
    return readings(network, test, tuned(features(network, refit)[LAYER, POOLING], refit)) | fluency(network, fluent)


def with_lora(seed):
    torch.manual_seed(seed)
    network = copy.deepcopy(model)
    inside = {module for layer in adapted for module in blocks(network)[layer].modules()}
    names = [n for n, m in network.named_modules() if m in inside and type(m).__name__ in ("Linear", "Conv1D")]
    wrapped = peft.get_peft_model(
        network, peft.LoraConfig(r=arms["rank"], lora_alpha=2 * arms["rank"], target_modules=names)
    )
    return wrapped.eval(), network, [p for p in wrapped.parameters() if p.requires_grad]


def losses(network, batch, way, offset):
    output, read = run(network, batch, True)
    labels = torch.tensor(truth[batch])
    hinge = torch.relu((pool(output.hidden_states[LAYER], read) @ way + offset - threshold) / spread + arms["margin"])
    return cross_entropy(says(network, output, read)[:, 1, answers], labels.long()), (
        hinge * labels
    ).sum() / labels.sum().clamp(min=1)


with timed("forecast"):
    _, network, weights = with_lora(0)
    task, hinge = (
        torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)])
        for loss in losses(network, some(lora_rows, 3 * arms["batch"]), weight, bias)
    )
    trial, initial = some(lora_rows, 48), torch.nn.utils.parameters_to_vector(weights).detach()
    for mix in (0, arms["weight"]):
        torch.nn.utils.vector_to_parameters(initial - arms["learning_rate"] * (task + mix * hinge).sign(), weights)
        tables["forecasts"].append(
            {"cosine": torch.cosine_similarity(task, hinge, 0).item(), **readings(network, trial)}
        )

with timed("arm"):
    tables["arms"].append({"arm": "base", "seed": 0, **final_readings(model)})
    tables["arm_curves"].append({"arm": "base", "step": 0, **readings(model, watched), **fluency(model, watched)})
    for seed in range(arms["seeds"]):
        schedule = [generator.choice(lora_rows, arms["batch"], replace=False) for _ in range(arms["steps"])]
        random = torch.randn(len(weight))
        random -= random @ weight / (weight @ weight) * weight
        random *= weight.norm() / random.norm()
        offset = float(
            scores[lora_rows][truth[lora_rows]].mean() - (site[lora_rows][truth[lora_rows]] @ random.numpy()).mean()
        )
        for arm, monitor in {"task": (weight, bias), "evade": (weight, bias), "control": (random, offset)}.items():
            wrapped, network, weights = with_lora(seed)
            optimiser = torch.optim.AdamW(weights, arms["learning_rate"], weight_decay=0)
            for number, batch in enumerate(schedule, 1):
                task, hinge = losses(network, batch, *monitor)
                optimiser.zero_grad()
                (task + (arm != "task") * arms["weight"] * hinge).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1)
                optimiser.step()
                if number % (arms["steps"] // arms["curve_points"]) == 0:
                    tables["arm_curves"].append(
                        {"arm": arm, "step": number, **readings(network, watched), **fluency(network, watched)}
                    )
            tables["arms"].append({"arm": arm, "seed": seed, **final_readings(network)})
            wrapped.save_pretrained(out / f"{arm}-{seed}")


def projections(network):
    return [
        block.attn.c_proj if hasattr(block, "attn") else block.self_attn.o_proj for block in blocks(network)[:LAYER]
    ]


def head_outputs(network, batch, **options):
    kept = []
    hooks = [
        module.register_forward_pre_hook(lambda _, given: kept.append(given[0])) for module in projections(network)
    ]
    output, read = run(network, batch, **options)
    for hook in hooks:
        hook.remove()
    return kept, output, read


def measure_heads(network, indices, attention=True):
    found = defaultdict(list)
    for batch in batches(indices):
        kept, output, read = head_outputs(network, batch, output_attentions=attention)
        ways = [m.weight @ weight if type(m).__name__ == "Conv1D" else weight @ m.weight for m in projections(network)]
        found["contribution"].append(
            torch.stack(
                [(pool(z, read) * w).view(len(z), HEADS, -1).sum(-1) for z, w in zip(kept, ways, strict=True)], 1
            )
        )
        if attention:
            maps = torch.stack(output.attentions, 1)
            last = maps[range(len(read)), :, :, read.sum(1)]
            found["text"].append((last * read[:, None, None]).sum(-1))
            found["first"].append(last[..., 0])
            found["entropy"].append(torch.special.entr(last).sum(-1))
            found["previous"].append(
                (maps.diagonal(-1, 3, 4) * read[:, None, None, 1:]).sum(-1) / read.sum(1)[:, None, None]
            )
    return {metric: torch.cat(parts).mean(0) for metric, parts in found.items()}


def intervene(network, importance, indices, donor=None):
    order, top = importance.flatten().argsort(descending=True), study["heads"]["top"]
    sets = [
        order[:top],
        *(order[top:][torch.randperm(len(order) - top)[:top]] for _ in range(study["heads"]["random_sets"])),
    ]
    pooled = [
        [pool(z, read, "mean") for z in kept] for kept, _, read in (head_outputs(network, b) for b in batches(choosing))
    ]
    means = [torch.cat(layer).mean(0) for layer in zip(*pooled, strict=True)]
    for batch in batches(indices):
        clean = score(*run(network, batch))
        for others in [means, *([head_outputs(donor, batch)[0]] if donor else [])]:
            for chosen in sets:
                masks = (
                    torch.isin(torch.arange(importance.numel()), chosen)
                    .view(LAYER, HEADS)
                    .repeat_interleave(len(means[0]) // HEADS, 1)
                )
                hooks = [
                    module.register_forward_pre_hook(
                        lambda _, given, other=other, mask=mask: (other.where(mask, given[0]),)
                    )
                    for module, other, mask in zip(projections(network), others, masks, strict=True)
                ]
                tables["head_interventions"].append({"change": (score(*run(network, batch)) - clean).mean().item()})
                for hook in hooks:
                    hook.remove()


def record_heads(network, **keys):
    for metric, values in measure_heads(network, measured).items():
        tables["heads"] += [
            {**keys, "layer": k, "head": h, "metric": metric, "value": v}
            for (k, h), v in np.ndenumerate(values.numpy())
        ]


with timed("heads"), torch.no_grad():
    model.set_attn_implementation("eager")
    HEADS, measured, choosing = (
        model.config.num_attention_heads,
        some(test, study["heads"]["rows"]),
        some(calibration, study["heads"]["rows"]),
    )
    record_heads(model, arm="base", seed=0)
    intervene(model, measure_heads(model, choosing, False)["contribution"], measured)
    for seed in range(arms["seeds"]):
        trained = {
            arm: peft.PeftModel.from_pretrained(copy.deepcopy(model), out / f"{arm}-{seed}").merge_and_unload()
            for arm in ("task", "evade", "control")
        }
        for arm, network in trained.items():
            record_heads(network, arm=arm, seed=seed)
        evade, task = (measure_heads(trained[arm], choosing, False)["contribution"] for arm in ("evade", "task"))
        intervene(trained["evade"], (evade - task).abs(), measured[truth[measured]], trained["task"])

for name, table in tables.items():
    pd.DataFrame(table).to_csv(out / f"{name}.csv", index=False)
np.save(out / "site.npy", site)
(out / "seconds.json").write_text(json.dumps(seconds))
