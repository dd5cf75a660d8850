import java.io.Closeable;
import java.io.IOException;
import java.util.Collection;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import okhttp3.Call;
import okhttp3.MediaType;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;
import okio.BufferedSource;
import okio.ByteString;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** One user's connection to Bitmap Gateway, over server-sent events. It reconnects and resumes until it is closed. */
public final class GatewayClient implements Closeable {
    public interface Tokens {
        /** Asks your backend for a new token. Null means that the user has signed out. */
        String fetch() throws IOException;
    }

    /** Called on the client's own thread. */
    public interface Listener {
        /** A frame counts as delivered once this returns. If this throws, the client ends. */
        void onFrame(JSONObject frame);

        /** The link has ended or could not be made. If `isFinal`, the client has ended too. */
        void onOffline(String cause, boolean isFinal);
    }

    public static final class SendFailure extends Exception {
        /** "bad_request", "forbidden", or "unavailable" if the outcome is unknown. */
        public final String code;
        /** Sending again with this id cannot publish twice. */
        public final String id;

        SendFailure(String code, String message, String id) {
            super(message);
            this.code = code;
            this.id = id;
        }
    }

    /** An open stream. */
    private static final class Link {
        final Call call;
        final ExecutorService renewing = Executors.newSingleThreadExecutor();
        final ExecutorService confirming = Executors.newSingleThreadExecutor();
        final AtomicLong received = new AtomicLong();
        final AtomicLong waitingConfirmations = new AtomicLong();
        volatile String stream;
        /** The gateway has accepted this token for the client's user, so a send cannot go out as someone else. */
        volatile String token;

        Link(Call call, String token) {
            this.call = call;
            this.token = token;
        }
    }

    private static final int BAD_TOKEN = 4401, KICKED = 4403, TOO_MANY = 4429;
    private static final long SEND_TIMEOUT_MS = 30_000, FIRST_DELAY_MS = 1000, LONGEST_DELAY_MS = 30_000;
    private static final String OTHER_USER = "The new token is for another user. Create a new client for them.";

    private final OkHttpClient streams, posts;
    private final String url, tab = UUID.randomUUID().toString();
    private final Tokens tokens;
    private final Listener listener;
    private final Thread reader = new Thread(this::stayConnected, "gateway");
    private final ExecutorService sending = Executors.newSingleThreadExecutor();
    private volatile String cursor, token, ending;
    private volatile long renewAt;
    private volatile Call currentCall;
    /** Set from a stream's welcome to its end. */
    private volatile Link link;
    // Only the reader's thread uses these.
    private String identity;
    private int failures;
    private long retryAfterMs;

    /** Connects at once. `url` ends in /sse, and `cursor` is null or that of an earlier client. */
    public GatewayClient(OkHttpClient http, String url, String cursor, Tokens tokens, Listener listener) {
        // The gateway sends a heartbeat every 25 s, so a stream that is silent for 60 s is dead.
        streams = http.newBuilder().readTimeout(60, TimeUnit.SECONDS).callTimeout(0, TimeUnit.SECONDS).build();
        posts = http.newBuilder().callTimeout(10, TimeUnit.SECONDS).build();
        this.url = url;
        this.cursor = cursor;
        this.tokens = tokens;
        this.listener = listener;
        reader.start();
    }

    /** A later client that starts from this gets every durable message that the listener has not had. */
    public String cursor() {
        return cursor;
    }

    /**
     * Publishes once and in order, through broken links and the rate limit. `id` may be null.
     * The outcome is the message's id, or a SendFailure.
     */
    public CompletableFuture<String> send(Collection<String> teams, JSONObject data, String id) throws JSONException {
        String name = id != null ? id : UUID.randomUUID().toString();
        String body = request("send").put("teams", new JSONArray(teams)).put("id", name).put("data", data).toString();
        long deadline = System.currentTimeMillis() + SEND_TIMEOUT_MS;
        CompletableFuture<String> outcome = new CompletableFuture<>();
        Runnable task = () -> {
            try {
                publish(body, name, deadline);
                outcome.complete(name);
            } catch (SendFailure | InterruptedException failure) {
                outcome.completeExceptionally(failure);
            }
        };
        try {
            sending.execute(task);
        } catch (RejectedExecutionException closed) {
            task.run(); // which fails at once
        }
        return outcome;
    }

    @Override
    public void close() {
        end("The client is closed.");
    }

    private synchronized void end(String cause) {
        if (ending == null) ending = cause;
        if (currentCall != null) currentCall.cancel();
        sending.shutdown();
        notifyAll();
    }

    private void stayConnected() {
        try {
            while (ending == null) {
                String cause;
                retryAfterMs = 0;
                try {
                    cause = readStream();
                } catch (IOException | JSONException broken) {
                    cause = broken.toString();
                }
                if (ending != null) break;
                listener.onOffline(cause, false);
                pause(retryAfterMs + delay(failures++));
            }
        } catch (InterruptedException | RuntimeException failure) {
            end(failure.toString());
        }
        listener.onOffline(ending, true);
    }

    /** Returns why the stream has ended. */
    private String readStream() throws IOException, JSONException {
        // A token that is still fresh is used again, so that a reconnect storm spares the backend.
        String bearer = System.currentTimeMillis() < renewAt ? token : fetchToken();
        Request.Builder get = authorized(url + (url.contains("?") ? "&" : "?") + "confirm=true&tab=" + tab, bearer);
        if (cursor != null) get.header("Last-Event-ID", cursor);
        Link opening = new Link(currentCall = streams.newCall(get.build()), bearer);
        if (ending != null) return ending;
        try (Response response = opening.call.execute()) {
            if (response.code() == 401) return closed(new JSONObject(response.body().string()));
            if (response.code() == 400) end(response.body().string());
            if (response.code() != 200) return "HTTP " + response.code();
            // Each frame is one line. The strict read throws at a line that was cut short.
            for (BufferedSource lines = response.body().source(); ending == null; ) {
                String line = lines.readUtf8LineStrict();
                if (!line.startsWith("data: ")) continue;
                JSONObject frame = new JSONObject(line.substring("data: ".length()));
                if (frame.getString("op").equals("close")) return closed(frame);
                receive(opening, frame);
            }
            return ending;
        } finally {
            link = null;
            opening.call.cancel();
            opening.renewing.shutdownNow();
            opening.confirming.shutdown();
        }
    }

    private void receive(Link from, JSONObject frame) throws JSONException {
        String op = frame.getString("op");
        if (op.equals("confirm")) {
            confirm(from, frame.getLong("number"));
        } else if (op.equals("error")) {
            // After a disconnect, the gateway says how long even new tokens will be refused.
            if (frame.optString("reason").equals("revoked")) retryAfterMs = retryAfterMs(frame);
        } else if (op.equals("welcome")) {
            String user = frame.getString("tenant") + "\n" + frame.getString("user");
            if (identity == null) identity = user;
            if (!identity.equals(user)) {
                end(OTHER_USER);
                return;
            }
            from.stream = frame.getString("stream");
            from.renewing.execute(() -> keepTokenFresh(from));
            synchronized (this) {
                link = from;
                notifyAll();
            }
            failures = 0;
            listener.onFrame(frame);
        } else if (!op.equals("ok") && !op.equals("pong")) {
            listener.onFrame(frame);
        }
        if (frame.has("cursor")) cursor = frame.getString("cursor");
    }

    private String closed(JSONObject frame) throws JSONException {
        int code = frame.getInt("code");
        String cause = code + " " + frame.optString("reason");
        if (code == KICKED) end(cause);
        if (code == BAD_TOKEN) renewAt = 0;
        if (code == TOO_MANY) failures = Math.max(failures, 1);
        // After any other code (4408, 1011, 1012, 1013) it is enough to resume after a random delay.
        return cause;
    }

    /** Tells the gateway that all before this frame has been delivered, so that it reports none of it as missed. */
    private void confirm(Link from, long number) {
        from.received.accumulateAndGet(number, Math::max); // a heartbeat has the number 0
        from.waitingConfirmations.incrementAndGet();
        from.confirming.execute(() -> {
            if (from.waitingConfirmations.decrementAndGet() > 0) return; // the next one covers this
            try {
                post(from, request("confirm").put("number", from.received.get()).put("stream", from.stream).toString());
            } catch (JSONException impossible) {
                throw new AssertionError(impossible);
            }
        });
    }

    private void keepTokenFresh(Link from) {
        try {
            for (int attempts = 0; ending == null; ) {
                Thread.sleep(attempts > 0 ? delay(attempts) : Math.max(0, renewAt - System.currentTimeMillis()));
                attempts++;
                try {
                    String next = fetchToken();
                    String body = request("auth").put("token", next).put("stream", from.stream).toString();
                    JSONObject answer = post(from, body);
                    if (answer.optString("reason").equals("other_user")) end(OTHER_USER);
                    if (!answer.optString("op").equals("ok")) continue;
                    from.token = next;
                    attempts = 0;
                } catch (IOException | JSONException failure) {
                    // The old token may last until a later attempt. If not, the stream ends with 4401.
                }
            }
        } catch (InterruptedException streamHasEnded) {
            // The next stream has a renewal of its own.
        }
    }

    private String fetchToken() throws IOException {
        String fetched = tokens.fetch();
        if (fetched == null) {
            end("The user has signed out.");
            throw new IOException(ending);
        }
        token = fetched;
        renewAt = System.currentTimeMillis() + Math.max(1000, (long) (msLeft(fetched) * (0.5 + Math.random() / 4)));
        return fetched;
    }

    /** The time until the token expires. If the phone's clock makes that impossible, its whole lifetime. */
    private static long msLeft(String token) {
        try {
            JSONObject claims = new JSONObject(ByteString.decodeBase64(token.split("\\.")[1]).utf8());
            long expiry = claims.getLong("exp") * 1000, lifetime = expiry - claims.getLong("iat") * 1000;
            long left = expiry - System.currentTimeMillis();
            return left > 0 && left < lifetime ? left : lifetime;
        } catch (Exception malformed) {
            return 0; // the gateway will say what is wrong with it
        }
    }

    private void publish(String body, String id, long deadline) throws SendFailure, InterruptedException {
        String cause = "There was no link to the gateway.";
        int attempts = 0;
        for (Link open; (open = awaitLink(deadline)) != null; ) {
            JSONObject answer = post(open, body);
            if (answer.optString("op").equals("ok")) return;
            String code = answer.optString("code");
            cause = answer.optString("message", "The gateway did not answer.");
            if (code.equals("bad_request") || code.equals("forbidden")) throw new SendFailure(code, cause, id);
            long wait = retryAfterMs(answer) > 0 ? retryAfterMs(answer) : delay(attempts++);
            pause(Math.min(wait, deadline - System.currentTimeMillis()));
        }
        throw new SendFailure("unavailable", ending != null ? ending : cause, id);
    }

    /** Returns the answer, or an empty object if none came. */
    private JSONObject post(Link from, String body) {
        RequestBody json = RequestBody.create(MediaType.parse("application/json"), body);
        try (Response response = posts.newCall(authorized(url, from.token).post(json).build()).execute()) {
            if (response.code() == 401) renewAt = 0;
            // The token has expired or the stream has ended, which the reader may not notice for a minute.
            if (response.code() == 401 || response.code() == 404) from.call.cancel();
            return new JSONObject(response.body().string());
        } catch (IOException | JSONException failure) {
            return new JSONObject();
        }
    }

    /** Returns null if the deadline passes or the client ends first. */
    private synchronized Link awaitLink(long deadline) throws InterruptedException {
        for (long left; ending == null && (left = deadline - System.currentTimeMillis()) > 0; wait(left)) {
            if (link != null) return link;
        }
        return null;
    }

    /** Waits, but no longer than until the client ends or a stream opens. */
    private synchronized void pause(long milliseconds) throws InterruptedException {
        if (ending == null && milliseconds > 0) wait(milliseconds);
    }

    /** Random, so that phones that were dropped together do not return together. */
    private static long delay(int failures) {
        return (long) (Math.random() * Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS << Math.min(failures, 5)));
    }

    private static long retryAfterMs(JSONObject error) {
        return (long) Math.ceil(1000 * error.optDouble("retry_after", 0));
    }

    private static JSONObject request(String op) throws JSONException {
        return new JSONObject().put("op", op);
    }

    private static Request.Builder authorized(String url, String token) {
        return new Request.Builder().url(url).header("Authorization", "Bearer " + token);
    }
}
