"""Looks into the physical plan of a query."""


def plan(df):
    return df._jdf.queryExecution().executedPlan().toString()


def node(df):
    """The physical node of the one `predict` in a query."""
    found = df._jdf.queryExecution().executedPlan()
    while found.nodeName() != "TfPredict":
        found = found.children().head()
    return found
