// Sorting and searching the table of cases.
const body = document.querySelector("tbody");
const headings = [...document.querySelectorAll("th")];
const collator = new Intl.Collator("en", { numeric: true });

function compare(first, second) {
  if (!("value" in first.dataset)) return collator.compare(first.textContent, second.textContent);
  return first.dataset.value - second.dataset.value;
}

for (const [column, heading] of headings.entries()) {
  heading.onclick = () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const each of headings) each.ariaSort = each !== heading ? null : sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort((first, second) => sign * compare(first.cells[column], second.cells[column])));
  };
}

document.querySelector("input").oninput = ({ target }) => {
  for (const row of body.rows) row.hidden = !row.textContent.toLowerCase().includes(target.value.toLowerCase());
};
