// A whole loop against `streamdml serve`, with simulated users: node client.mjs http://127.0.0.1:8080

const service = process.argv[2];

async function post(route, body) {
  const response = await fetch(service + route, { method: "POST", body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

let seed = 1;
const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
const candidates = Array.from({ length: 20 }, (_, n) => `sku-${n}`);
const places = [];

for (let search = 0; search < 600; search++) {
  const scores = candidates.map(random); // Your own ranking goes here.
  const { order } = await post("/rerank", { candidates, scores });
  const top = order.slice(0, 10);
  // These users like sku-7, wherever it is shown.
  const clicked = [...top.keys()].filter((place) => random() < (top[place] === 7 ? 0.7 : 0.1));
  await post("/events", {
    type: "impression",
    results: top.map((n) => candidates[n]),
    scores: top.map((n) => scores[n]),
    clicked,
  });
  places.push(order.indexOf(7) + 1);
}

const mean = (values) => values.reduce((a, b) => a + b) / values.length;
console.log(`sku-7's mean place: ${mean(places.slice(0, 100))}, then ${mean(places.slice(-100))}`);
