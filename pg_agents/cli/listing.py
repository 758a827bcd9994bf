"""The `list` command."""

import pg_envs
from pg_agents.experiments.config.catalog import AGENTS
from pg_agents.experiments.textbook.definitions import FIGURES


def list_names() -> None:
    """List the agents, environments and figures."""
    sections = {
        "Agents (or any Stable-Baselines3 algorithm, as module:Class)": {
            name: entry.description for name, entry in AGENTS.items()
        },
        "Environments (or any Gymnasium id, such as CartPole-v1)": pg_envs.ENVIRONMENTS,
        "Figures": {name: figure.title.partition(": ")[2] for name, figure in FIGURES.items()},
    }
    width = max(len(name) for entries in sections.values() for name in entries)
    blocks = [
        "\n".join([title, *(f"  {name:{width}}  {text}" for name, text in entries.items())])
        for title, entries in sections.items()
    ]
    print("\n\n".join(blocks))
