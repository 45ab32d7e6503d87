// The transcript browser. Stored text only ever becomes text nodes.

const PAGE_SIZE = 100;
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child != null));
  return made;
}

async function unpack(id) {
  const binary = atob(byId(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const { bits, blockRows, experiments, problems, shownFirst } = await unpack("index");
const blocks = new Map();
const view = { matches: [], page: 0, selected: undefined, query: null, turn: 0 };

const record = (columns, at) =>
  Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[at]]));

function placeOf(experiment, problem) {
  experiment.places ??= new Map(experiment.problem.map((each, place) => [each, place]));
  return experiment.places.get(problem);
}

const has = (experiment, problem, flag) =>
  Boolean(experiment && experiment.flags[placeOf(experiment, problem)] & bits[flag]);

async function locate(experiment, problem) {
  const place = placeOf(experiment, problem);
  if (place === undefined) return null;
  const row = experiment.firstRow + place;
  const number = Math.floor(row / blockRows);
  if (!blocks.has(number)) blocks.set(number, unpack(`block-${number}`));
  const { results, calls, starts } = await blocks.get(number);
  const at = row % blockRows;
  return { results, calls, at, from: starts[at], to: starts[at + 1] };
}

// What A and B must be, by the flags in the index.
const FILTERS = {
  "All problems": {},
  "A wrong": { a: "wrong" },
  "A right": { a: "right" },
  "A right, B wrong": { a: "right", b: "wrong" },
  "A wrong, B right": { a: "wrong", b: "right" },
  "Both wrong": { a: "wrong", b: "wrong" },
  "A forced a step": { a: "forced" },
  "A out of budget": { a: "budget" },
  "A retried": { a: "retried" },
  "A hit the cache": { a: "cache" },
  "A failed": { a: "error" },
};

const chosen = () => ["a", "b"].map((id) => experiments[byId(id).value]);

async function mentions(sides, problem, query) {
  const found = (text) => text != null && query.test(text);
  if (found(problems.question[problem]) || found(problems.problem_id[problem])) return true;
  for (const side of sides) {
    const stored = side && (await locate(side, problem));
    if (!stored) continue;
    const { results, calls, at, from, to } = stored;
    if (found(results.output[at]) || found(results.error[at])) return true;
    if ([calls.text, calls.feedback].some((texts) => texts.slice(from, to).some(found))) return true;
  }
  return false;
}

async function refresh() {
  const turn = ++view.turn;
  byId("transcripts").ariaBusy = "true";
  const [a, b] = chosen();
  const words = byId("search").value.trim();
  const query = words && new RegExp(`(${words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  const wanted = FILTERS[byId("filter").value];
  const matches = [];
  for (const problem of a.problem) {
    if ((wanted.a && !has(a, problem, wanted.a)) || (wanted.b && !has(b, problem, wanted.b))) continue;
    if (!query || (await mentions([a, b], problem, query))) matches.push(problem);
    if (turn !== view.turn) return;
  }
  Object.assign(view, { matches, query });
  await select(Math.max(0, matches.indexOf(view.selected)));
  if (turn === view.turn) byId("transcripts").ariaBusy = "false";
}

async function select(position) {
  const problem = (view.selected = view.matches[position]);
  view.page = Math.floor(position / PAGE_SIZE);
  showList();
  const turn = view.turn;
  const shown = problem === undefined ? ["No problem matches."] : await detail(problem);
  if (problem !== view.selected || turn !== view.turn) return;
  byId("detail").replaceChildren(...shown);
  byId("detail").scrollTop = 0;
}

function showList() {
  const first = view.page * PAGE_SIZE;
  const total = view.matches.length;
  const shown = view.matches.slice(first, first + PAGE_SIZE);
  const range = total > PAGE_SIZE ? `${first + 1}–${first + shown.length} of ` : "";
  byId("count").textContent = `${range}${total.toLocaleString("en")} problem${total === 1 ? "" : "s"}`;
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_SIZE >= total;
  const sides = chosen().filter(Boolean);
  const hadFocus = byId("problems").contains(document.activeElement);
  const buttons = shown.map((problem, offset) => {
    const button = element(
      "button",
      null,
      element("span", "id", problems.problem_id[problem]),
      ...sides.map((side) => verdict(side, problem)),
      element("span", "start", problems.question[problem].slice(0, 80)),
    );
    button.ariaCurrent = String(problem === view.selected);
    button.onclick = () => select(first + offset);
    return button;
  });
  byId("problems").replaceChildren(...buttons);
  const at = shown.indexOf(view.selected);
  if (hadFocus) buttons[at]?.focus();
  else if (at === 0) byId("problems").scrollTop = 0;
}

function verdict(experiment, problem) {
  if (has(experiment, problem, "right")) return element("span", "mark right", "✓");
  if (has(experiment, problem, "wrong")) return element("span", "mark wrong", "✗");
  return element("span", "mark", "·");
}

function highlighted(className, text) {
  const pieces = view.query ? text.split(view.query) : [text];
  const nodes = pieces.map((piece, at) => (at % 2 ? element("mark", null, piece) : piece));
  return element("div", className, ...nodes);
}

async function detail(problem) {
  const { problem_id: id, question, gold } = record(problems, problem);
  const sides = chosen().map((side, at) => side && transcript("AB"[at], side, problem));
  return [
    element("h3", null, `Problem ${id} · ${gold === null ? "no gold" : `gold ${gold}`}`),
    highlighted("question", question),
    element("div", "sides", ...(await Promise.all(sides))),
  ];
}

const spaced = (name) => name?.replaceAll("_", " ");
const label = (...parts) => element("div", "label", parts.filter(Boolean).join(" · "));

async function transcript(letter, experiment, problem) {
  const heading = element("h3", null, `${letter}: ${experiment.name}`);
  const stored = await locate(experiment, problem);
  if (!stored) return element("div", "side", heading, label("No result for this problem."));
  const result = record(stored.results, stored.at);
  const calls = [];
  for (let at = stored.from; at < stored.to; at++) calls.push(record(stored.calls, at));
  // The Evaluator's calls are shown with the step that carries their score.
  const key = (call) => `${call.step} ${call.attempt}`;
  const scored = new Set(calls.filter((c) => c.role !== "evaluator" && c.score !== null).map(key));
  const hasChains = calls.some((call) => call.outcome === "chain");
  return element(
    "div",
    "side",
    heading,
    element("div", null, verdict(experiment, problem), ` ${result.answer ?? "no answer"}`),
    label(
      `stop: ${spaced(result.stop_reason)}`,
      `${result.generated_tokens} generated`,
      `${result.prompt_tokens} prompt tokens`,
    ),
    result.error && highlighted("call rejected", result.error),
    ...calls
      .filter((call) => call.role !== "evaluator" || !scored.has(key(call)))
      .map((call) => showCall(call, hasChains)),
    element(
      "details",
      null,
      element("summary", null, `What was graded (answer from: ${spaced(result.answer_source)})`),
      highlighted("text", result.output ?? ""),
    ),
  );
}

function showCall(call, hasChains) {
  const expected = call.expected_score === null ? "" : ` (expected ${call.expected_score.toFixed(2)})`;
  return element(
    "div",
    `call ${call.use}`,
    label(
      call.role === "evaluator" && "Evaluator",
      call.step && `Step ${call.step}`,
      call.attempt && (hasChains ? `chain ${call.attempt + 1}` : `retry ${call.attempt}`),
      spaced(call.outcome),
      call.score !== null && `score ${call.score}${expected}`,
      `${call.generated_tokens} tokens`,
    ),
    highlighted("text", (call.text ?? "").trim()),
    call.feedback && highlighted("feedback", call.feedback),
  );
}

byId("b").add(new Option("none", -1));
for (const id of ["a", "b"]) {
  experiments.forEach(({ name }, at) => byId(id).add(new Option(name, at)));
}
for (const name of Object.keys(FILTERS)) byId("filter").add(new Option(name));
["a", "b"].forEach((id, side) => {
  byId(id).value = experiments.findIndex((each) => each.method === shownFirst[side]);
});

for (const id of ["a", "b", "filter", "search"]) byId(id).oninput = refresh;
byId("previous").onclick = () => select((view.page - 1) * PAGE_SIZE);
byId("next").onclick = () => select((view.page + 1) * PAGE_SIZE);
byId("problems").onkeydown = (event) => {
  const position = view.matches.indexOf(view.selected) + { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!(position in view.matches)) return;
  event.preventDefault();
  select(position);
};
await refresh();
