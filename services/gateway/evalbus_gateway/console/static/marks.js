// The marks on a case, and the changes between two versions of them.

export const blankRating = () => ({ scores: {}, note: "", highlights: [] });

// From a case of the first review or of the second, as the API gives it.
export const marksOf = (shown) => shown.marks ?? { ...shown.overruling, send_back: shown.send_back };

export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export function ratingIn(marks, label) {
  if (!Object.hasOwn(marks.ratings, label)) marks.ratings = { ...marks.ratings, [label]: blankRating() };
  return marks.ratings[label];
}

// Each score, note, list of highlights and flag, by its place. What is empty is left out.
function parts({ ratings, ...flags }) {
  const found = Object.entries(flags).map(([field, value]) => [{ field }, value]);
  for (const [label, { scores, ...rest }] of Object.entries(ratings)) {
    found.push(...Object.entries(scores).map(([criterion, value]) => [{ label, criterion }, value]));
    found.push(...Object.entries(rest).map(([field, value]) => [{ label, field }, value]));
  }
  const filled = found.filter(([, value]) => value !== null && value.length !== 0);
  return new Map(filled.map(([place, value]) => [JSON.stringify(place), value]));
}

// What was changed from `base` to `edited`, but for what `newer` already has.
export function changesLacking(newer, base, edited) {
  const [theirs, before, after] = [newer, base, edited].map(parts);
  return [...new Set([...before.keys(), ...after.keys()])]
    .filter((place) => ![before, theirs].some((other) => same(other.get(place), after.get(place))))
    .map((place) => ({ ...JSON.parse(place), value: after.get(place) }));
}

export function applyChanges(marks, changes) {
  for (const { label, criterion, field, value } of changes) {
    const holder = label === undefined ? marks : ratingIn(marks, label);
    if (criterion === undefined) holder[field] = value ?? blankRating()[field];
    else if (value === undefined) delete holder.scores[criterion];
    else holder.scores[criterion] = value;
  }
}
