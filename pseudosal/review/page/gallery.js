// The suggestions, the filters, and a page of cards.
import { $, clamp, element, number, on } from "dom";
import { go, place } from "place";
import { currentFilter, FILTERS, shown } from "selection";
import { address } from "server";
import { describe, overlayOf } from "status";

const PAGE = 60;

const itemOfCard = new WeakMap();
const pages = () => Math.max(1, Math.ceil(shown.length / PAGE));
const page = () => clamp(parseInt(place.page) || 1, 1, pages());
let viewed; // The place that the viewer was last at, to which the gallery follows it.

function card(item, destination, paired = false) {
  const picture = (src, alt) => element("img", { src, alt, loading: "lazy", decoding: "async" });
  const before = paired ? [picture(address(`before/${item.picture}.jpg`), "Before")] : [];
  const made = element(
    "button",
    { title: item.id, onclick: () => go({ ...destination, image: item.id }, { push: true }) },
    element("div", {}, ...before, ...(item.picture ? [picture(overlayOf(item), paired ? "After" : "")] : [])),
    element("span", {}, item.id),
    element("span", { className: "badge" }),
    element("span", { className: "quiet" }),
    element("span", { className: "confidence" }),
  );
  itemOfCard.set(made, item);
  return made;
}

// In place, so that the focus stays where it is.
function update(card) {
  const item = itemOfCard.get(card), { status, title, confidence, note } = describe(item);
  const [pictures, , ...lines] = card.children;
  card.className = `card ${status}`;
  [title, note, confidence].forEach((text, index) => (lines[index].textContent = text));
  if (item.picture && pictures.lastChild.getAttribute("src") !== overlayOf(item)) pictures.lastChild.src = overlayOf(item);
}

function updateAll() {
  if (place.image) return; // Hidden, and counting a large folder would slow the editor.
  document.querySelectorAll("#gallery button, #suggested button").forEach(update);
  for (const button of $("filters").children) {
    const filter = FILTERS.get(button.value), chosen = filter === currentFilter();
    const count = filter.expert && !chosen ? 0 : filter.list().length;
    button.lastChild.textContent = number(count);
    button.hidden = Boolean(filter.rare || filter.expert) && !count && !chosen;
    button.ariaPressed = chosen;
  }
}

function draw() {
  if (place.image) return void (viewed = { ...place });
  const index = viewed?.show === place.show ? shown.findIndex((item) => item.id === viewed.image) : -1;
  const followed = Math.floor(index / PAGE) + 1;
  if (index >= 0 && followed !== page()) return go({ page: followed });
  const first = (page() - 1) * PAGE, visible = shown.slice(first, first + PAGE), paired = place.show === "changed";
  $("gallery").classList.toggle("pairs", paired);
  $("gallery").replaceChildren(...visible.map((item) => card(item, {}, paired)));
  const range = `${number(first + 1)} to ${number(first + visible.length)} of ${number(shown.length)}`;
  const legend = paired ? "Before on the left, after on the right · " : "";
  $("range").textContent = shown.length ? legend + range : "No images here";
  $("page").textContent = `${number(page())} of ${number(pages())}`;
  $("pages").hidden = pages() === 1;
  $("earlier").disabled = page() === 1;
  $("later").disabled = page() === pages();
  $("sort").disabled = Boolean(currentFilter().ranked);
  $("sort").value = currentFilter().ranked ? "ranked" : place.sort;
  $("search").value = place.search;
  updateAll();
  $("gallery").children[index - first]?.focus();
  viewed = undefined;
}

function turn(step) {
  go({ page: page() + step }, { push: true });
  $("gallery").firstChild.focus();
}

const suggested = FILTERS.get("suggested").list();
$("suggestions").hidden = suggested.length === 0;
for (const item of suggested) {
  $("suggested").append(Object.assign(card(item, { show: "suggested", search: "" }), { ariaLabel: item.id }));
}
for (const [show, { label }] of FILTERS) {
  const onclick = () => go({ show, page: 1 }, { push: true });
  $("filters").append(element("button", { value: show, onclick }, label, element("small")));
}
$("search").oninput = () => go({ search: $("search").value, page: 1 });
$("sort").oninput = () => go({ sort: $("sort").value, page: 1 });
$("earlier").onclick = () => turn(-1);
$("later").onclick = () => turn(1);
on("place", draw);
on("change", updateAll);
