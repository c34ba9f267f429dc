// What this tab has sent, which outlasts a reload. Equal requests share a job, so the job itself
// may have another client's name for the model, and is not this tab's to delete.

import { interestOf, withdraw } from "app/api.js";

export function remember(job, modelFile) {
  const interests = [...recalled(job.id).interests, interestOf(job)];
  sessionStorage.setItem(`job ${job.id}`, JSON.stringify({ modelFile, interests }));
}

export function recalled(id) {
  return JSON.parse(sessionStorage.getItem(`job ${id}`)) ?? { interests: [] };
}

export async function withdrawAll(id) {
  const { interests, modelFile } = recalled(id);
  sessionStorage.setItem(`job ${id}`, JSON.stringify({ modelFile, interests: [] }));
  await Promise.all(interests.map(withdraw));
}
