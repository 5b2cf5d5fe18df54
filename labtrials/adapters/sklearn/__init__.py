"""scikit-learn, for `lt.SearchCV`."""
