// The shapes that views/explorer/payload.py and views/explorer/viewer.py send, and the page's own state.
// A "row" is a rollout's index in the manifest; "rollout" is its number in the run.

declare const Plotly: any;

type Align = "relative" | "start" | "end";

interface Theme {
  raises: string[];
  lowers: string[];
  amount: string[];
  negative: string[];
  tie: string;
  unscored: string;
  paper: string;
  ink: string;
  muted: string;
  line: string;
  right: string;
  wrong: string;
}

interface Outline {
  teacher: string;
  context: string;
  mean: (number | null)[]; // per row; empty if Python has yet to be asked for this outline
  peak: (number | null)[];
  unscored: number;
  scored: number; // under a loss, the tokens that have one
  omitted: number; // and the probability that it leaves out, summed over them
}

/** The signed value that the page opens with, sorts by and finds winners from. */
interface Signal {
  word: "delta" | "push";
  label: string; // empty for the plain delta
  scale: number; // its size for a nat of delta, by which ties and colours are scaled
  places: number; // the decimals of a push or a loss
  spreads: { metric: string; high: number; signed: boolean }[]; // the sizes of a trainer's own values
  control: string | null; // a context
  baselines: number[]; // per pair: its control, or -1 for the student
  loss: { name: string; clips: boolean; signed: boolean } | null;
}

interface Manifest {
  title: string;
  notes: string[];
  view: Partial<View>;
  student: string | null;
  pairs: Outline[];
  controls: { teacher: string; context: string }[]; // numbered on from the pairs
  signal: Signal;
  metrics: string[];
  segments: string[];
  rollouts: {
    rollout: number[];
    problem: number[];
    sample: number[];
    step: (number | null)[];
    finish: (string | null)[];
    cutOff: (string | null)[];
    misaligned: boolean[];
    length: number[];
    question: string[];
  };
  grades: Grades;
  themes: { light: Theme; dark: Theme };
  font: string;
  tokenScale: number;
}

/** Right and wrong or, where no rollout is either, the rewards. The lists at the end have a value per row. */
interface Grades {
  groups: [string, string][]; // what the filter offers, beside "all" and "unknown"
  hint: string;
  total: string | null;
  scale: { title: string | null; low: string; high: string }; // with a title it shows amounts
  group: string[];
  label: string[];
  shade: (number | null)[]; // from 0 to 1
  merit: (number | null)[]; // to sort by
}

interface View {
  pair: number;
  versus: number; // a second pair, or -1
  compare: string;
  metric: string;
  stat: string;
  tie: number;
  scale: number; // 0 is automatic
  window: string;
  k: number;
  align: Align;
  bins: number;
  from: number; // the zoom across; equal to `to` if there is none
  to: number;
  top: number; // the zoom down, likewise
  bottom: number;
  sort: string;
  group: boolean;
  reward: string;
  finish: string;
  segment: string;
  search: string;
  misaligned: boolean; // colour misaligned rollouts too
  step: number; // or LATEST, or NO_STEP
  problem: number; // the one followed through the steps, or -1
  rollout: number; // the open one, or -1
  token: number;
  theme: string;
}

/** What a widget tells its kernel, as views/explorer/widget.py reads it. */
interface Selected {
  rollouts: number[];
  axis: Axis | null; // null for the whole of an open rollout
  pairs: [teacher: string, context: string][];
  segment: string | null;
  tie: number;
  view: View; // these two are kept for the next page that shows the widget
  names: string[];
}

type Change = (changes: Partial<View>) => void;

interface Axis {
  align: Align;
  lo: number;
  hi: number;
  bins: number;
}

interface Measure {
  pair: number;
  baseline: number;
  metric: string;
  tie: number;
}

interface GridQuestion extends Axis, Measure {
  type: "grid";
  segment: string | null;
}

interface Grid {
  mean: Float32Array;
  extreme: Float32Array;
  finite: Uint32Array;
  total: Uint32Array;
}

interface Opening {
  manifest: Manifest;
  question: GridQuestion;
  grid: Grid;
}

interface Columns {
  piece: Uint32Array;
  pieceIds: number[];
  pieceTexts: (string | null)[];
  segment: Uint32Array;
  student: Float32Array;
  over: Float32Array[]; // per pair and control: its log-prob less the student's, or its own if that is unknown
  inner: (Uint32Array | null)[]; // per pair with another tokenizer: 1 for a token that does not end its span
  studentIsFinite: boolean; // then `over` is that difference throughout
  optional: Record<string, Float32Array>; // by "metric:pair". Also the push, the loss and a net delta
}

interface Block extends Columns {
  lengths: number[];
  plainTexts: (string | null)[];
}

interface Tokens extends Columns {
  signal: Signal;
  length: number;
  plainText: string | null; // the whole response, if the text of its tokens is unknown
}

interface StoredImage {
  digest: string;
  width: number;
  height: number;
}

interface Thumbnail {
  url?: string;
  lacking?: string; // why there is none
}

interface Details {
  question: string;
  answer: string | null;
  origin: string | null;
  extractedAnswer: string | null;
  feedback: string | null;
  imageReason?: string;
  rewardNote: string | null;
  misalignedReason: string | null;
  scores: {
    missing: string | null;
    source: string | null;
    entropyExact: boolean | null;
    prompt: string[] | null;
    images?: StoredImage[]; // absent in a problem of text, and where it is unknown
  }[];
  terms?: { leftOut: Float32Array; unclipped: Uint32Array | null }[]; // per pair. The bits of a float, or of NaN
}

interface Alternatives {
  ids: Uint32Array;
  texts: string[];
  scores: ({ piece: Uint32Array; logprob: Float32Array } | null)[];
  pushes?: ({ student: Float32Array; teacher: Float32Array } | null)[]; // per pair, on each token of the two lists
}

interface Source {
  grid(question: GridQuestion): Promise<Grid>;
  outline(pair: number): Promise<Outline>;
  tokens(row: number): Promise<Tokens>;
  details(row: number): Promise<Details>;
  thumbnail(row: number, digest: string): Promise<Thumbnail>;
  alternatives(row: number): Promise<Alternatives | "left out" | null>;
  search(text: string): Promise<number[]>;
}

interface OpenRollout {
  row: number;
  tokens: Tokens;
  details: Details;
  alternatives: Alternatives | "left out" | null;
}

/** The cells that the overview draws. Each line is one rollout or, in a very large run, a few pooled. */
interface Picture {
  axis: Axis;
  columns: number;
  rows: number[]; // the rollouts in view, top to bottom
  first: number; // the place of rows[0] among all that pass the filters
  pooled: number; // rollouts per line
  values: Float32Array[];
  unscored: Float32Array[] | null;
  profile: { mean: Float32Array; tokens: Float32Array };
}

interface Palette {
  signed: boolean;
  min: number;
  max: number;
  stops: [number, string][];
  colour(value: number): string | null; // null for a tie
  ink(value: number): string;
  cellInk(value: number): string; // on the heatmap, where winners have their full colour
}
