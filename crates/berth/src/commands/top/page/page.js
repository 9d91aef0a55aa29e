// Draws the nodes, and runs the search. Names only ever become text nodes.

/**
 * The data that nodes.rs writes.
 * @typedef {[namespace: number, name: string, share: number]} Holder
 * @typedef {[index: number, id: string, state: number, load: number | null, mib: number | null, Holder[]]} Card
 * @typedef {{name: string, facts: string, blocked?: string, notes: string[], tags: string[], cards: Card[]}} Row
 * @typedef {{model: string, booked: string[], others: number, rest: [kind: string, label: string]}} State
 * @typedef {{facts: string, width: number, marks: string[]}} Share
 * @type {{nodes: Row[], namespaces: string[], states: State[], shares: Share[]}}
 */
const { nodes, namespaces, states, shares } = JSON.parse(document.getElementById("data")?.textContent ?? "");
const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const [grid, count, more] = ["grid", "count", "more"].map((id) => document.getElementById(id));

/** How many nodes are drawn at a time. */
const BATCH = 60;
/** @type {string[]} */
let words = [];
let found = nodes;
/** @type {string[] | undefined} What each node can be found by. */
let texts;

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
const element = (tag, className, ...children) => {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
};

/** @type {(holder: Holder) => string} */
const nameOf = ([namespace, name]) => namespaces[namespace] + (name ? `/${name}` : " (no pod)");

/** @type {(holder: Holder) => boolean} */
const isFound = (holder) => words.some((word) => nameOf(holder).toLowerCase().includes(word));

/** @type {(load: number) => string} */
const percent = (load) => `${Math.round(load * 100)}%`;

/** @type {(holder: Holder) => HTMLElement} */
function drawHolder(holder) {
  const { facts, width, marks } = shares[holder[2]];
  const part = element("span", "held", ...marks.map((mark) => element("b", "", mark)), holder[1] || "no pod");
  part.append(" ", element("i", "", namespaces[holder[0]]));
  part.classList.toggle("new", marks.includes("+"));
  part.classList.toggle("found", isFound(holder));
  part.dataset.hue = String(holder[0]);
  part.style.width = `${width / 10}%`;
  part.title = `${nameOf(holder)}\n${facts}`;
  return part;
}

/** @type {(card: Card, node: Row) => HTMLElement} */
function drawCard([index, , state, load, mib, holders], node) {
  const { booked, others, rest: [kind, label] } = states[state];
  const isNoted = kind !== "free" && label !== node.blocked;
  const rest = element("span", `rest ${kind}`, kind === "free" ? element("span", "", label) : "");
  rest.title = label;
  const card = element("div", "card", element("span", "index", String(index)));
  card.append(element("div", "bar", ...holders.map(drawHolder), rest));
  if (others > 0) {
    const part = element("span", "held", "other namespaces");
    part.style.width = `${others / 10}%`;
    rest.before(part);
  }
  card.title = booked.join(", ");
  if (load !== null || mib !== null) {
    const level = element("i", "");
    level.style.width = percent(load ?? 0);
    const used = [load === null ? "" : `${percent(load)} load`, mib === null ? "" : `${mib} MiB used`];
    card.append(element("div", "load", element("div", "meter", level), used.filter(Boolean).join(" · ")));
  }
  if (isNoted) card.append(element("p", "warning", label));
  return card;
}

/** Says in words all that a card's bar shows. @type {(card: Card) => HTMLElement[]} */
function describeCard([index, id, state, , , holders]) {
  const { model, booked, rest } = states[state];
  const facts = [model, ...booked, rest[1]].filter(Boolean).join(", ");
  const lines = holders.map((holder) => {
    const name = element(isFound(holder) ? "mark" : "bdi", "", nameOf(holder));
    return element("dd", "", name, " ", element("span", "dim", shares[holder[2]].facts));
  });
  return [element("dt", "", `Card ${index} `, element("code", "", id)), element("dd", "dim", facts), ...lines];
}

/** @type {(node: Row) => HTMLElement} */
function drawNode(node) {
  const heading = element("h3", "", element("bdi", "", node.name));
  if (node.blocked) heading.append(" ", element("span", "badge bad", node.blocked));
  if (node.tags.includes("Changed")) heading.append(" ", element("span", "badge", "changed"));
  const panel = element("article", "panel node", heading, element("p", "dim", node.facts));
  panel.append(...node.notes.map((note) => element("p", "warning", note)), ...node.cards.map((it) => drawCard(it, node)));
  if (node.cards.length > 0) {
    const list = element("dl", "", ...node.cards.flatMap(describeCard));
    const details = element("details", "", element("summary", "", "Cards and holders"), list);
    details.toggleAttribute("open", found.length === 1);
    panel.append(details);
  }
  return panel;
}

/** Draws the next batch of the nodes that were found, and returns the first. @type {() => HTMLElement | undefined} */
function drawMore() {
  if (!grid || !count || !more) return undefined;
  const batch = found.slice(grid.childElementCount, grid.childElementCount + BATCH).map(drawNode);
  grid.append(...batch);
  more.hidden = grid.childElementCount === found.length;
  const matching = found.length < nodes.length ? `${found.length} of ${nodes.length}` : String(nodes.length);
  count.textContent = more.hidden ? matching : `${matching}, showing ${grid.childElementCount}`;
  return batch[0];
}

/** @type {(node: Row) => string} */
function textOf({ name, facts, blocked, cards }) {
  const ofCards = cards.flatMap(([, id, , , , holders]) => [id, ...holders.map(nameOf)]);
  return [name, facts, blocked, ...ofCards].join(" ").toLowerCase();
}

/** Shows what has every word of the search. @type {() => void} */
function refresh() {
  words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const tag = document.querySelector(".tags :checked")?.getAttribute("value");
  /** @type {(text: () => string) => boolean} */
  const matches = (text) => words.every((word) => text().includes(word));
  found = nodes.filter((it, at) => (!tag || it.tags.includes(tag)) && matches(() => (texts ??= nodes.map(textOf))[at]));
  for (const entry of document.querySelectorAll(".entry, .lists tbody tr")) {
    entry.toggleAttribute("hidden", !matches(() => (entry.textContent ?? "").toLowerCase()));
  }
  grid?.replaceChildren();
  drawMore();
}

document.addEventListener("input", refresh);
document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.matches(".find")) {
    search.value = search.value === target.textContent ? "" : (target.textContent ?? "");
    refresh();
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});
// The button moves down or goes, so the keyboard goes on from the first new node.
more?.addEventListener("click", () => Object.assign(drawMore() ?? more, { tabIndex: -1 }).focus());
refresh();
