// The shapes that views/explorer/branches.py and views/explorer/live.py send.

type Place = [rollout: number, position: number];

interface Places {
  starts: Place[]; // the tokens that have continuations, in order
  pivots: Place[];
}

interface Manifest {
  places: Places;
  live: LiveLimits | null;
}

interface Source {
  branches(row: number): Promise<RolloutBranches>;
  ask?(question: object): Promise<any>; // a file has nobody to ask
  renewed?(): Source; // with nothing remembered
}

interface Success {
  right: number;
  n: number;
  share: number;
  low: number;
  high: number;
}

interface Pivot {
  position: number;
  before: Success;
  after: Success;
  change: number;
  low: number;
  high: number;
}

interface Continuation {
  index: number;
  right: boolean | null;
  reward: number | null;
  finish: string | null;
  tokens: number | null; // null if it could not be sampled
  reason: string | null;
  start: string;
  omitted: number; // characters between `start` and `end`
  end: string;
}

interface BranchGroup {
  position: number;
  teacher: string | null; // with its context; null for the student
  forced: string | null;
  forcesOwn: boolean;
  success: Success | null;
  continuations: Continuation[];
}

interface RolloutBranches {
  curve: (Success & { kept: number })[];
  pivots: Pivot[];
  groups: BranchGroup[];
}

interface LiveLimits {
  samples: [number, number];
  budget: [number, number];
  characters: number;
  hinted: number; // as in the state, when this manifest was made
}

interface LiveState {
  job: number; // the latest, or 0
  doing: string;
  stage: "working" | "saving" | "done" | "cancelled" | "failed";
  cancelling: boolean;
  progress: string | null;
  seconds: number;
  outcome: string | null;
  context: string | null; // the name of the job's hint
  refusal: string | null;
  saved: string | null; // the file
  whyUnsaved: string | null;
  version: number; // rises whenever the run grows
  hinted: number; // and this only with a hint, after which the page fetches everything again
  places: Places;
  hints: Record<string, string>; // by the context's name
}
