// The images that the student and the teachers were shown, side by side.

import { element, visible } from "./dom.js";

/** @param {StoredImage[] | null | undefined} images */
const keyOf = (images) => images?.map((image) => image.digest).join() ?? null;

/** How a teacher's images differ from the student's, or "" if they do not. @param {Details} details @param {number} pair */
export function imageDifference(details, pair) {
  const [own, students] = [details.scores[pair + 1].images, details.scores[0].images];
  if (!own || keyOf(own) === keyOf(students)) return "";
  return own.length ? "saw other images" : "saw no image";
}

/**
 * One figure for each list of images, with all who saw it.
 * @param {Details} details @param {number[]} pairs @param {(pair: number) => string} nameOf
 * @param {(digest: string) => Promise<Thumbnail>} thumbnail
 */
export function imagesSeen(details, pairs, nameOf, thumbnail) {
  /** @type {Map<string | null, {images: StoredImage[], names: string[]}>} */
  const groups = new Map();
  for (const pair of pairs) {
    const images = details.scores[pair + 1].images;
    if (!images) continue;
    if (!groups.has(keyOf(images))) groups.set(keyOf(images), { images, names: [] });
    groups.get(keyOf(images))?.names.push(visible(nameOf(pair)));
  }
  const figures = [...groups.values()].map(({ images, names }) =>
    element(
      "figure",
      "",
      element(
        "div",
        "",
        ...images.map((image) => shown(image, thumbnail)),
        !images.length && element("span", "tw-no-image", "No image: only the text"),
      ),
      element("figcaption", "tw-muted", `${images.length ? "Seen by" : "Given to"} ${names.join(" and ")}`),
    ),
  );
  return figures.length > 0 && element("div", "tw-images", ...figures);
}

/** It has its size at once, so that the text below does not jump. @param {StoredImage} image @param {(digest: string) => Promise<Thumbnail>} thumbnail */
function shown({ digest, width, height }, thumbnail) {
  const made = element("img");
  const name = `Image ${digest.slice(0, 8)}, ${width} × ${height} pixels`;
  Object.assign(made, { alt: name, title: `${name}. Click to enlarge it.`, tabIndex: 0 });
  made.style.setProperty("--shape", `${width / height}`);
  const toggle = () => made.classList.toggle("tw-enlarged");
  made.addEventListener("click", toggle);
  made.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
  const lacks = (/** @type {string} */ why) =>
    made.replaceWith(element("span", "tw-no-image", `${name}. ${why}`));
  thumbnail(digest).then(
    ({ url, lacking }) => (url ? (made.src = url) : lacks(visible(lacking ?? ""))),
    () => lacks("It could not be loaded."),
  );
  return made;
}
