"use strict";
const sliders = [...document.querySelectorAll(".slider input")];
const cells = [...document.querySelectorAll("[data-cell]")];
const reset = document.getElementById("reset");

function show() {
  const here = sliders.map((slider) => slider.value).join("-");
  for (const view of document.querySelectorAll(".view")) view.hidden = view.id !== `view-${here}`;
  for (const cell of cells) cell.classList.toggle("here", cell.dataset.cell === here);
  for (const slider of sliders) {
    const reading = slider.list.options[slider.value].dataset.reading;
    slider.closest(".slider").querySelector("output").textContent = reading;
    const mark = slider.value === slider.defaultValue ? `, ${slider.dataset.mark}` : "";
    slider.setAttribute("aria-valuetext", reading + mark);
  }
  // A button that was disabled outright would drop the keyboard's focus.
  reset.setAttribute("aria-disabled", sliders.every((own) => own.value === own.defaultValue));
}

function move(positions) {
  positions.forEach((position, i) => (sliders[i].value = position));
  show();
  const said = document.querySelectorAll(".view:not([hidden]) :is(.status, .headline)");
  document.getElementById("spoken").textContent = [...said].map((own) => own.textContent).join(". ");
}

if (reset) {
  for (const slider of sliders) slider.addEventListener("input", () => move([]));
  reset.addEventListener("click", () => move(sliders.map((slider) => slider.defaultValue)));
  for (const cell of cells) {
    cell.addEventListener("click", () => {
      move(cell.dataset.cell.split("-"));
      document.getElementById("explore").scrollIntoView();
    });
  }
  show();
}
