"""What the detector and the guards do with real photographs."""

from benchmarks.command import main

EXPERIMENTS = {
    "refusals": "The share of each group's crops that is refused.",
    "turns": "Faces that lie on their side or upside down.",
    "ghosts": "Identity cards with a ghost portrait, or with another person's face.",
}

if __name__ == "__main__":
    main("guards", EXPERIMENTS)
