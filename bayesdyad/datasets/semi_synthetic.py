"""scikit-learn's classification data as rankings, by the method of Schäfer (2018, section 7.1.2)."""

import pandas as pd

from bayesdyad.data import Rankings


def _rank_by_naive_bayes(features: pd.DataFrame, classes: pd.Series) -> Rankings:
    from sklearn.naive_bayes import GaussianNB

    features = features.loc[:, features.nunique() > 1]
    classifier = GaussianNB().fit(features, classes)
    # The probabilities themselves underflow to zero, which would tie the unlikely classes.
    scores = pd.DataFrame(classifier.predict_joint_log_proba(features), features.index, classifier.classes_)
    return Rankings.from_scores(scores, context_features=features, groups=classes.to_frame())


def load_wine() -> Rankings:
    """Load rankings of three cultivars, ``A``, ``B`` and ``C``, for each of scikit-learn's 178 wines.

    The wines are Forina's (UCI repository, CC BY 4.0), and their 13 measurements are the context features. The
    rankings are semi-synthetic: a Gaussian naive Bayes classifier, trained on all the wines, orders the cultivars by
    their probability. The true one is the group ``cultivar``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.datasets.load_wine()
    >>> len(data), data.to_orderings()[0]
    (178, ['A', 'B', 'C'])
    """
    from sklearn import datasets

    features, classes = datasets.load_wine(return_X_y=True, as_frame=True)
    features = features.rename(columns={"od280/od315_of_diluted_wines": "od280_od315"})
    return _rank_by_naive_bayes(features, classes.map(dict(enumerate("ABC"))).rename("cultivar"))


def load_digits() -> Rankings:
    """Load rankings of the digits 0 to 9 for each of scikit-learn's 1,797 handwritten images.

    The images are Alpaydin & Kaynak's (UCI repository, CC BY 4.0). The context features are the 61 of their 8 × 8
    pixels that are not always blank, named ``pixel_<row>_<column>``. The rankings are semi-synthetic, as in
    `load_wine`. The digit that was written is the group ``digit``.

    Examples
    --------
    >>> import bayesdyad as bd
    >>> data = bd.datasets.load_digits()
    >>> len(data), len(data.items), data.context_features.shape[1]
    (1797, 10, 61)
    """
    from sklearn import datasets

    features, classes = datasets.load_digits(return_X_y=True, as_frame=True)
    return _rank_by_naive_bayes(features, classes.rename("digit"))
