// Texts and queries enter the page only through textContent, so markup in them stays text.

const find = (selector) => document.querySelector(selector);
let shownQuery;
let queue = Promise.resolve();

// One request at a time, so that a slow answer never replaces a newer one.
function send(path, body, meanwhile) {
  queue = queue.then(async () => {
    const status = find("#status").textContent;
    if (meanwhile) find("#status").textContent = meanwhile;
    try {
      const response = await fetch(path, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify({ ...body, user: find("#user").value }),
      });
      const answer = await response.json();
      find("#error").textContent = answer.error ?? "";
      if (response.ok) return show(answer);
    } catch {
      find("#error").textContent = "The server does not answer. Is it still running?";
    }
    find("#status").textContent = status;
  });
}

function show({ query, before, after, clicks }) {
  const focused = document.activeElement.id;
  shownQuery = query;
  find("#status").textContent =
    `Results for “${query}”. Learned from ${clicks} ${clicks === 1 ? "click" : "clicks"}.`;
  find("#before").replaceChildren(...rows("before", query, before));
  find("#after").replaceChildren(...rows("after", query, after));
  find("main").hidden = find("#reset").disabled = false;
  // The results are new elements, so the one that had the focus must get it again.
  if (focused) (document.getElementById(focused) ?? find("#query")).focus();
}

function rows(side, query, results) {
  const shown = results.map(({ id }) => id);
  return results.map(({ id, text, was, suits, clicked }, position) => {
    const button = element("button", "result");
    button.id = `${side}-${id}`;
    button.append(element("span", "text", text));
    if (clicked) button.append(element("span", "clicked", "clicked"));
    if (suits) button.append(element("span", "taste", "suits this shopper"));
    if (was > position + 1) button.append(element("span", "up", `▲ was ${was}`));
    if (was < position + 1) button.append(element("span", "down", `▼ was ${was}`));
    button.onclick = () => send("/click", { query, shown, position });
    const row = document.createElement("li");
    row.append(button);
    return row;
  });
}

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

const search = (query) => send("/search", { query }, "Searching…");

find("form").onsubmit = (event) => {
  event.preventDefault();
  search(find("#query").value);
};
find("#user").onchange = () => shownQuery && search(shownQuery);
find("#reset").onclick = () => send("/reset", { query: shownQuery }, "Forgetting the clicks…");

for (const example of await (await fetch("/examples")).json()) {
  const button = element("button", "example", example);
  button.onclick = () => search((find("#query").value = example));
  find("#examples").append(button);
}
