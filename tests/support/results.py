"""Short ways to look into a result."""


def codes(result):
    return {finding.code: finding.effect for finding in result.findings}


def only(result, code):
    (finding,) = (finding for finding in result.findings if finding.code == code)
    return finding
