// Diplomacy's standard notation, such as `A MAR S A PAR - BUR`, and its names in words.

export const POWERS = ["AUSTRIA", "ENGLAND", "FRANCE", "GERMANY", "ITALY", "RUSSIA", "TURKEY"];
const SEASONS = { S: "Spring", F: "Autumn", W: "Winter" };
const STAGES = { M: "moves", R: "retreats", A: "builds" };

export const provinceOf = (place) => place.slice(0, 3);
export const titled = (name) => name.charAt(0) + name.slice(1).toLowerCase();

/** `place`, `helped` and `to` may name a coast. `kind` is H, -, S, C, R, B or D. */
export function parseOrder(text) {
  const [type, place = "", kind, ...rest] = text.split(" ");
  const [helped, to] = kind === "S" || kind === "C" ? [rest[1], rest[3]] : [undefined, rest[0]];
  return { text, unit: `${type} ${place}`, type, place, kind, helped, to, byConvoy: rest.includes("VIA") };
}

export function phaseInWords(name) {
  const [, season, year, stage] = /^([SFW])(\d{4})([MRA])$/.exec(name) ?? [];
  return season ? `${SEASONS[season]} ${year} ${STAGES[stage]}` : "The end";
}

/** A saved message's content is `type (pledge): "text"`, of which the last two are optional. */
export function parseMessage(content) {
  const [, type, pledge, quoted] = /^(\w+)(?: \(([^)]*)\))?(?:: (".*"))?$/s.exec(content) ?? [];
  try {
    return type ? { type, pledge, text: quoted ? JSON.parse(quoted) : "" } : { text: content };
  } catch {
    return { text: content };
  }
}
