// How a class's scores are spread.

const BINS = 10;

/** The scores from `from` to `to`. The last bin alone includes its `to`, unless the two are equal. */
export interface Bin {
  from: number;
  to: number;
  count: number;
}

/** One bin for each score if there are few different ones, and else ten of equal width. */
export function histogram(scores: number[], maxScore: number): Bin[] {
  const different = [...new Set(scores)].sort((a, b) => a - b);
  if (different.length <= BINS + 1) {
    return different.map((score) => ({ from: score, to: score, count: scores.filter((it) => it === score).length }));
  }
  const [low, high] = [Math.min(0, different[0] ?? 0), Math.max(maxScore, different.at(-1) ?? 0)];
  const bound = (index: number) => low + ((high - low) * index) / BINS;
  return Array.from({ length: BINS }, (_, index) => {
    const [from, to] = [bound(index), bound(index + 1)];
    return { from, to, count: scores.filter((score) => score >= from && (score < to || index === BINS - 1)).length };
  });
}

export const mean = (scores: number[]) => scores.reduce((sum, score) => sum + score, 0) / scores.length;

export function median(scores: number[]): number {
  const sorted = scores.toSorted((a, b) => a - b);
  return mean(sorted.slice(Math.floor((sorted.length - 1) / 2), Math.floor(sorted.length / 2) + 1));
}
