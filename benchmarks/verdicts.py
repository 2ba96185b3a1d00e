"""Whether `--catch-novel` catches, and `compare` names the better model, through the real commands.

python benchmarks/verdicts.py TASK OUT

TASK has labeled/, unlabeled/, test/, and pool-truth.csv. Finished fits are kept, so it can be started again.
"""

import json
import sys
from pathlib import Path

import numpy as np
from labeling_loop import read_rows, run, write_rows

EXAMPLES, DRAWS, CATCH = 15, 3, 0.9


def main(task: Path, out: Path) -> None:
    def fit(name: str, *flags: object) -> Path:
        run("fit", "--labeled", task / "labeled", "--unlabeled", task / "unlabeled", "--out", out / name, *flags)
        return out / name

    out.mkdir(parents=True, exist_ok=True)
    known = {folder.name for folder in (task / "labeled").iterdir()}
    novel = [task / row["path"] for row in read_rows(task / "pool-truth.csv") if row["label"] not in known]
    plain = fit("plain")
    models: dict[str, tuple[Path, list[str]]] = {"no examples": (plain, [])}
    for draw in range(DRAWS):
        examples = np.random.default_rng(draw).permutation(len(novel))[:EXAMPLES]
        write_rows(file := out / f"novel-{draw}.csv", [{"path": str(novel[index])} for index in examples])
        model = fit(f"novel-{draw}", "--novel", file)
        models |= {f"draw {draw}": (model, []), f"draw {draw}, catching": (model, ["--catch-novel", str(CATCH)])}
    print("| Model | Novel flagged | Known flagged | AUROC |\n|---|---|---|---|")
    for name, (model, flags) in models.items():
        result = json.loads(run("evaluate", model, task / "test", "--json", *flags))
        print(f"| {name} | {result['novel_recall']:.1%} | {result['false_flag_rate']:.1%} | {result['auroc']:.1%} |")

    seeds = [fit(f"seed-{seed}", "--seed", seed) for seed in (1, 2)]
    others = [fit("112-px", "--set", "data.image_size=112"), fit("no-seeds", "--set", "bdmatch.pool_seeding=false")]
    print("\n| A | B | B minus A | 95% range | p | Better |\n" + "|---" * 6 + "|")
    for a, b in [*((other, plain) for other in others), *((plain, seed) for seed in seeds), (seeds[0], seeds[1])]:
        result = json.loads(run("compare", a, b, task / "test", "--json"))
        difference, low, high = (f"{100 * share:+.1f}" for share in (result["difference"], *result["interval"]))
        print(
            f"| {a.name} | {b.name} | {difference} | {low} to {high} | {result['p_value']:.3f} | {result['better']} |"
        )


if __name__ == "__main__":
    main(*(Path(word).absolute() for word in sys.argv[1:]))
