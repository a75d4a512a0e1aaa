// Fitting the model to the reviews, and measuring the study again if that is accepted.

import { button, byId, element } from "./dom.js";
import { get, post } from "./server.js";

const POLL_MS = 500;
const WORKING = { teaching: "Teaching. This takes about a minute a reviewed slide…", measuring: "Measuring again…" };
const dialog = byId("lesson");
const note = element("p");
const paragraph = (text) => element("p", {}, text);
const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));

function showLesson({ heldOut, errors: [before, after], absent }, onMeasured) {
  const rows = heldOut.map((each) =>
    row("td", [`${each.case}/${each.slide}`, ...[each.reviewed, each.before, each.after].map((x) => x.toFixed(1))]),
  );
  const accept = button("Accept, and measure the study again", null, () => {
    dialog.close();
    follow(post("teaching/accept"), onMeasured);
  });
  dialog.replaceChildren(
    element("h1", {}, after < before ? "The taught model did better" : "The taught model did not do better"),
    paragraph(
      `On slides that it had not seen, the mean error went from ${before.toFixed(1)} to ${after.toFixed(1)} points.`,
    ),
    element("table", {}, row("th", ["Tumor %, on sampled tiles", "Reviewed", "Present model", "Taught"]), ...rows),
    paragraph("Your reviews stay as they are. All that you left alone on a reviewed slide was taken as confirmed."),
    paragraph(absent ? `Slides whose scans are away keep the present model: ${absent}.` : ""),
    button("Keep the present model", null, () => dialog.close()),
    accept,
  );
  dialog.showModal();
}

async function follow(started, onMeasured) {
  try {
    let state = await started;
    while (state.step in WORKING) {
      note.textContent = WORKING[state.step];
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      state = await get("teaching");
    }
    note.textContent = state.error ?? (state.failed ? ["Measured again.", ...state.failed].join(" ") : "");
    if (state.step === "taught") showLesson(state, onMeasured);
    if (state.step === "measured") onMeasured();
  } catch (error) {
    note.textContent = error.message;
  }
}

export async function offerTeaching(onMeasured) {
  byId("teaching").append(
    button("Teach from the reviews", null, () => follow(post("teaching"), onMeasured)),
    note,
  );
  const state = await get("teaching");
  if (state.step in WORKING) follow(state, onMeasured);
}
