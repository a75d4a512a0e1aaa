import { linkTo, readAddress } from "./address.js";
import { button, byId, say } from "./dom.js";
import { chosen, offerLayers } from "./layers.js";
import { map, moveTo } from "./map.js";
import { offerReview } from "./review.js";
import { get, inTurn } from "./server.js";
import { listCases, noteAddress, openSlide, shown, wholeSlide } from "./slides.js";
import { offerSpotChecks } from "./spot-check.js";
import { offerTeaching } from "./teach.js";

let calculus = -1;

function followAddress({ key, view, layers }) {
  if (layers) {
    chosen.clear();
    for (const name of layers) chosen.add(name);
  }
  byId("cases").classList.remove("open");
  if (!key || shown.isBlind) return;
  return openSlide(key, view ? () => map.setView(view.center, view.zoom, { animate: false }) : wholeSlide);
}

function stepSlide(step) {
  const keys = (shown.isBlind ? [] : (shown.case?.slides ?? [])).map((slide) => slide.key).filter(Boolean);
  if (keys.length) location.hash = linkTo(keys.at((keys.indexOf(shown.slide.key) + step) % keys.length));
}

function nextCalculus() {
  const { calculi, mpp } = shown.slide.scan ?? { calculi: [] };
  if (!calculi.length) return say("No calculus was found on this slide.");
  calculus = (calculus + 1) % calculi.length;
  moveTo(calculi[calculus], mpp, 2);
}

async function start() {
  const study = await get("study");
  chosen.add("tumor").add("tissue");
  offerLayers(study.layers, noteAddress);
  offerReview();
  offerSpotChecks();
  offerTeaching(
    inTurn(async () => {
      listCases((await get("study")).cases);
      await openSlide(shown.slide.key, null);
    }),
  );
  byId("view").append(
    button("Whole slide", "0", () => wholeSlide()),
    button("Previous slide", "[", () => stepSlide(-1)),
    button("Next slide", "]", () => stepSlide(1)),
    button("Next calculus", "j", nextCalculus),
  );
  for (const panel of ["cases", "tools"]) byId(`show-${panel}`).onclick = () => byId(panel).classList.toggle("open");
  listCases(study.cases);
  const follow = inTurn(followAddress);
  addEventListener("hashchange", (event) => follow(readAddress(new URL(event.newURL).hash)));
  const address = readAddress(location.hash);
  const wanted = study.cases.find((each) => (address.caseName ? each.name === address.caseName : each.first));
  if (!(address.key || wanted?.first)) say("This study has no slide of that case. Choose one from the list.");
  await followAddress({ ...address, key: address.key ?? wanted?.first });
  byId("map").focus();
}

inTurn(start)();
