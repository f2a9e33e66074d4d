"""Writing a plan as the files that `unskew check` and `unskew join --plan` read."""

import json
from pathlib import Path

import tomli_w

from unskew.core.files import write_atomic
from unskew.core.version import VERSION
from unskew.deployment.plans.plan import Plan, Proposal, read_plan
from unskew.options.files import write_config
from unskew.options.sites import DEFAULT_ADDRESS, SiteOptions
from unskew.runs.files import folders

PLAN, INSTRUCTION = "plan.toml", "instruction.txt"
BY_FILES = """\
   First make the folder mailbox/YOUR-SITE, and put into it the coordinator's request, a file whose
   name ends in .unskew. The command writes the answer beside it, and shows where a readable copy
   is. Read that, and send the answer back. Repeat this step for each new file, until it says that
   the study has finished.
"""
BY_CONNECTION_TOO = """
   If your site allows a connection, nobody need carry files. Put this line in place of the
   mailbox's, and leave the command running:

   {address}
"""


def write_plan(folder: Path, proposal: Proposal) -> Path:
    """Write the plan with its codebook, and return the plan's file. It names these sites and keys."""
    plan = proposal.plan
    folder.mkdir(parents=True, exist_ok=True)
    if plan.codebook is not None:
        if str(plan.options.get("schema")).endswith(".json"):
            name, text = "codebook.json", json.dumps(plan.codebook, indent=2)
        else:
            name, text = "codebook.toml", tomli_w.dumps(plan.codebook)
        write_atomic(folder / name, text)
    cohort = {"sites": list(proposal.keys), "cohort": proposal.cohort}
    write_config(folder / PLAN, plan.values | cohort | {"code": plan.code or None})
    return folder / PLAN


def hand_out(out: Path, proposal: Proposal, options: SiteOptions) -> str:
    """Write the plan and an instruction for the sites, and return a line for the coordinator."""
    folder = out / folders.FOR_SITES
    with folders.writing(folder):
        write_plan(folder, proposal)
        write_atomic(folder / INSTRUCTION, _instruction(proposal, options))
    return (
        f"The plan's fingerprint is {proposal.fingerprint}. Each site needs the plan and the "
        f"instruction in {folder}."
    )


def handed_out(out: Path) -> Plan | None:
    """Return the plan that was last handed out for the study in `out`, if any was."""
    file = out / folders.FOR_SITES / PLAN
    return read_plan(file) if file.exists() else None


def _instruction(proposal: Proposal, options: SiteOptions) -> str:
    host, _, port = (options.listen or DEFAULT_ADDRESS).rpartition(":")
    is_open = host in ("0.0.0.0", "[::]")
    address = f'address = "{"COORDINATOR" if is_open else host}:{port}"'
    place = f"{address}   # {'ask the coordinator for this name' if is_open else 'the coordinator'}"
    last = "   Leave it running until it says that the coordinator has finished.\n"
    if options.mailbox is not None:
        place, last = 'mailbox = "mailbox"   # where requests and answers are kept', BY_FILES
        if options.listen:
            last += BY_CONNECTION_TOO.format(address=address)
    return f"""\
How to take part in the study {proposal.fingerprint}, with unskew {VERSION}

Keep the files that came with this one in one folder, and type the commands in a terminal there.
YOUR-SITE stands for your name among these: {", ".join(proposal.keys)}.

1. Save a plain text file site.toml in that folder, with your own paths. Write them with /, on
   Windows too.

   data = "patients.csv"
   certs = "certs/YOUR-SITE"   # the folder with your key.pem, cert.pem and authority.pem
   state = "state"   # a folder for your site's records. Keep it, and use it for later studies too
   {place}

2. Check your data. This sends nothing, and says how to mend each problem.

   unskew check {PLAN} site.toml --out check

3. Show check/report.html to whoever approves studies at your site. It lists all that would leave.

4. Once they agree, take part. This command approves this plan, and no other:

   unskew join site.toml --plan {PLAN}

{last}"""
