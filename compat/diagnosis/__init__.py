"""Finds out from a runtime's log why the run failed.

A log passes through these, in this order:

    text.py           undoes what pasting has done, and cuts the log into one text for each start
    logged_run.py     reads the build, the model, the devices and the flags from such a text
    outcome.py        tries each kind of evidence, the most specific first, and makes the result

The kinds of evidence:

    symptoms.py       finds the lines that data/symptoms.json lists
    causes.py         the deeper cause of a symptom, the file that it is about, and the builds that lack it
    refused_flags.py  the correction of a flag that the parser refused
    memory.py         shortages of memory, printed or inferred
    advisories.py     the known bugs of the build that ran
    places.py         the part of the runtime that prints an error which no symptom knows
    named_file.py     the header of the file that a front end's message names

What they share:

    marks.py          the lines that mark the stages of a run
    programs.py       Ollama, KoboldCpp and others: how their logs are known, and advice in their words

Logs come from strangers. Each pattern takes linear time, and nothing that a log names is run or fetched.
"""
