"""Reads the recipes out of README.md, so that the tests run what a reader would copy."""

import os
import re

from harness import BUILD, ROOT

PATH = f"{BUILD}{os.pathsep}{os.environ['PATH']}"


def section(title):
    return re.search(rf"^## {title}\n(.*?)^## ", (ROOT / "README.md").read_text(), re.M | re.S)[1]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def quoted(text, start):
    """The one piece of inline code that begins so."""
    found, = re.findall(rf"`({re.escape(start)}[^`]*)`", text)
    return found


def job_of(make_job, text):
    """A job whose cluster file is the text's one block of YAML."""
    job = make_job({})
    written, = blocks(text, "yaml")
    job.file.write_text(written)
    return job


def start(job, line, env=None):
    """Starts a line of shell, without any final &, as a process that ends with the job."""
    command = re.sub(r"\s*&?\s*(#.*)?$", "", line)
    return job.spawn(command.split()[0], ["sh", "-c", f"exec {command}"],
                     env={"PATH": PATH, **(env or {})})
