"""The words that a newcomer may not know, which the page lists and explains where they stand."""

TERMS = {
    "features": "The numbers that a layer gives for one row of the data.",
    "linear accuracy": "The share of test rows that a linear classifier gets right from one "
    "layer's features.",
    "1-NN": "A classifier that gives each test row the class of its nearest training row.",
    "SVM": "A support vector machine: a classifier that can draw curved boundaries.",
    "balanced accuracy": "The accuracy on each class, averaged, so that rare classes count as much "
    "as common ones.",
    "AUROC": "The chance that a row of a class is ranked above any other. Guessing gives 0.5.",
    "R²": "The share of the target's variance that is explained. Guessing its mean gives 0.",
    "chance": "The score of a guess that ignores the input.",
    "cross-validation": "Scoring on training rows that are left out of the fit, a part at a time.",
    "test rows": "Samples that no probe was fitted on.",
    "validation rows": "Training samples that are set aside to choose between trials.",
    "1 point": "One percentage point, as from 70% to 71%.",
    "t-SNE": "A projection to two dimensions that tries to keep each row beside its neighbours.",
    "nearest neighbours": "The rows whose standardised features are closest.",
    "leading probe": "The classifier or regression whose score the findings rest on.",
    "doubt": "The chance that a row has another class than its label, by the linear probes of the "
    "best layers. It is high for hard rows as well as for wrong labels.",
}
