// Texts and queries enter the page only through textContent, so markup in them stays text.

const find = (selector) => document.querySelector(selector);
const clicked = new Set();
const key = (query, id) => `${find("#user").value} ${id} ${query}`;
let shownQuery;
let queue = Promise.resolve();

// One request at a time, so that a slow answer never replaces a newer one.
function send(path, body, onSuccess = () => {}) {
  queue = queue.then(async () => {
    try {
      const response = await fetch(path, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify({ ...body, user: find("#user").value }),
      });
      const answer = await response.json();
      find("#error").textContent = answer.error ?? "";
      if (response.ok) {
        onSuccess();
        show(answer);
      }
    } catch {
      find("#error").textContent = "The server does not answer. Is it still running?";
    }
  });
}

function show({ query, before, after, clicks }) {
  shownQuery = query;
  find("#status").textContent =
    `Results for “${query}”. Learned from ${clicks} ${clicks === 1 ? "click" : "clicks"}.`;
  find("#before").replaceChildren(...rows(query, before));
  find("#after").replaceChildren(...rows(query, after));
  find("main").hidden = find("#reset").disabled = false;
}

function rows(query, results) {
  const shown = results.map(({ id }) => id);
  return results.map(({ id, text, was, suits }, position) => {
    const button = element("button", "result");
    button.append(element("span", "text", text));
    if (clicked.has(key(query, id))) button.append(element("span", "clicked", "clicked"));
    if (suits) button.append(element("span", "taste", "suits this shopper"));
    if (was > position + 1) button.append(element("span", "up", `▲ was ${was}`));
    if (was < position + 1) button.append(element("span", "down", `▼ was ${was}`));
    button.onclick = () =>
      send("/click", { query, shown, position }, () => clicked.add(key(query, id)));
    const row = document.createElement("li");
    row.append(button);
    return row;
  });
}

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

find("form").onsubmit = (event) => {
  event.preventDefault();
  send("/search", { query: find("#query").value });
};
find("#user").onchange = () => shownQuery && send("/search", { query: shownQuery });
find("#reset").onclick = () => send("/reset", { query: shownQuery }, () => clicked.clear());
