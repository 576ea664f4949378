"use strict";
const sliders = [...document.querySelectorAll(".sliders input")];
const cells = [...document.querySelectorAll("[data-cell]")];

function show() {
  const here = sliders.map((slider) => slider.value).join("-");
  for (const view of document.querySelectorAll(".view")) view.hidden = view.id !== `view-${here}`;
  for (const cell of cells) cell.classList.toggle("here", cell.dataset.cell === here);
  for (const slider of sliders) {
    const reading = slider.dataset.readings.split("|")[slider.value];
    slider.closest("label").querySelector("output").textContent = reading;
    slider.setAttribute("aria-valuetext", reading);
  }
}

for (const slider of sliders) slider.addEventListener("input", show);
for (const cell of cells) {
  cell.addEventListener("click", () => {
    cell.dataset.cell.split("-").forEach((position, i) => (sliders[i].value = position));
    show();
    document.getElementById("explore").scrollIntoView();
  });
}
show();
