// Ask before each piece of work. Anything but a 200 means no.
const tenure = process.env.TENURE_URL ?? "http://localhost:4040";
const answer = await fetch(`${tenure}/leader`);
console.log(answer.ok ? `leading with token ${answer.headers.get("Tenure-Token")}` : "following");
