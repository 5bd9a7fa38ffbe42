"""EconML's doubly robust estimate of a one-step table on standard input. Its column `chosen` is the rule's."""

import json
import sys

import numpy as np
import pandas as pd
from econml.dr import DRLearner
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

frame = pd.read_csv(sys.stdin)
if "date" in frame:
    frame["date"] = frame["date"].rank(method="dense")
names, actions = np.unique(frame.pop("action"), return_inverse=True)
chosen, rewards = np.searchsorted(names, frame.pop("chosen")), frame.pop("reward").to_numpy()
learner = DRLearner(
    model_propensity=HistGradientBoostingClassifier(early_stopping=True),
    model_regression=HistGradientBoostingRegressor(early_stopping=True),
    model_final=DummyRegressor(),
    cv=5,
    random_state=0,
)
learner.fit(rewards, actions, X=frame.to_numpy(), cache_values=True, inference=None)
terms = learner._cached_values.nuisances[0][np.arange(len(frame)), chosen]  # Its pseudo-outcome of each action.
gain, margin = np.mean(terms - rewards), 1.96 * np.std(terms - rewards) / len(terms) ** 0.5
print(json.dumps({"mean": round(terms.mean(), 4), "gain": [round(gain - margin, 4), round(gain + margin, 4)]}))
