// The shapes that views/explorer/timeline.py and views/explorer/training_marks.py send.

interface Manifest {
  timeline: {
    following: boolean;
    shown?: Shown; // from Python, whose manifest holds only those rollouts
    stamps?: number[]; // per row: changes when that rollout does
    news?: News; // in a file, whose manifest holds all the rollouts that it has
    marks?: Mark[]; // likewise
  } | null;
}

interface Shown {
  step: number;
  problem: number; // -1 unless one is followed through the steps
  version: number;
  stride: number; // one in so many of the problem's steps
}

interface Curve {
  name: string;
  label: string;
  unit: string;
  ofPair: boolean;
}

interface Point {
  curve: string;
  teacher: string | null;
  context: string | null;
  value: number | null;
  low: number | null;
  high: number | null;
}

/** The start of a breakdown. */
interface Mark {
  curve: string;
  teacher: string | null;
  context: string | null;
  step: number;
  says: string;
  text: string;
}

interface Step {
  step: number;
  rollouts: number; // 0 once it is withdrawn
  points: Point[] | null; // null until they are worked out
}

interface News {
  steps: Step[]; // only those that this page has not been told of as they are now
  serial: number;
  pending: number; // steps without points
  curves: Curve[];
  version: number;
  changed: boolean; // whether the rollouts that the page holds have
  trouble: string | null;
}
