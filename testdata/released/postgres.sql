SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.meshling_notes (
    name text NOT NULL,
    value text NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.oauth_clients (
    issuer text NOT NULL,
    client_id text NOT NULL,
    client_secret_ciphertext text,
    client_type text NOT NULL,
    display_name text NOT NULL,
    scopes text,
    created_at double precision NOT NULL
);
CREATE TABLE public.oauth_tokens (
    credential_id text NOT NULL,
    owner text NOT NULL,
    provider text NOT NULL,
    endpoint text NOT NULL,
    access_ciphertext text NOT NULL,
    refresh_ciphertext text,
    expires_at double precision,
    scopes text,
    metadata_json text,
    created_at double precision NOT NULL,
    refreshed_at double precision
);
CREATE TABLE public.serve_access (
    id bigint NOT NULL,
    client_id text NOT NULL,
    provider text NOT NULL,
    method text NOT NULL,
    path text NOT NULL,
    action text,
    status integer,
    created_at text NOT NULL,
    detail text
);
CREATE SEQUENCE public.serve_access_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.serve_access_id_seq OWNED BY public.serve_access.id;
ALTER TABLE ONLY public.serve_access ALTER COLUMN id SET DEFAULT nextval('public.serve_access_id_seq'::regclass);
INSERT INTO public.meshling_notes VALUES ('client 1cf639d8addcd6d27ae0ca93c77a9a493ef346a843e229e4b74e8394d53037ad', '"client_secret_post"', 1802592000);
INSERT INTO public.meshling_notes VALUES ('login d2a48b7a6897fc36758eeeadbf592fe3cd37ad610e5b341290bc0fbb3e243ae9', 'gAAAAABrSdIAib84556FvIi_vLtD_OLJ2Htbgl6r0spqH-39zeNM48D86Kh2PBkpEEAeCWoUxFetZpIPHikUWpg2BaR6OKpeBe5pMVKz_r19l71eJbXJ0WbultL0VkT5m1LQPjh-Pf3VIk0CNk6HbY62ku74miXYXeRtn9C7QNlz-xTxDBYaqtcdD_v7XFAfPXNlQbmn3lNso1vC2g7UOHoIRkjRdjHCt3skI0p1DDMcr9TDiASPQHoAwPYGyNZGH2Y8znvvgt4VXR_ojdFkEhuC70izuFqPkgpb48Ue6Y4w9zL9rrjoPKJI4nWTAUFMzWrgBPwD1uurs_SqT6TdnB-1DBmfb6hQh9J6k0dlGOeIPGa_otwbmF4LAEJmREiuDeU7651jDW2kenJTPwJes6tCsF2o6j-22dFEHjIf7jTK439RfmJxI5uqTl393ge3wNfEV2krNawwFLre3HtKq4L4vPiuLcSRekio2hPPHp9Ff7SdakBznWTKz4PyVrilJwRorSJXDulCnDTstBPj6unBdEOHlYQSCfdnE6s32Jer_r1g9oUjslmzWiNYmG9nLNDYqyTXHlCXWos0L7EvWTaVDWbHRt1BHPnVUwpbqTZqzeYZICq0KzZA3xhQn-aL-TQhyBYtYl3NQX_8d4oD59mE798OEqwnllKZ3mxyhXGo1oLUG9wZ1filow0XHzHcL73jNOGtqOaYlUv8Ug4gfHA-9B_1NVFACRX2yw-Wo45AQChFyi0ghJaMe1oPcwPO-9G9RuxRcxgEaEOCWgJTP-JcNpiq49cPdA39ZnZIZXQHCLKOAGsasYa2_VQLtK_PJtBVjliI9zbckfUCp72g7uoVb08SOEsf0jLjZsex-pEVL9Uf6S1xT0NpJsVeQhwfN_4mVHB3RSMO5GisJqF3VVfU6-FDxmCIeuD352XZeqNyLK7A8QcUGdB0kh3Glxei27UVT0Dp4BfvwBzlpNgQn8syZvUA5VPF_z6AuSTfHc1BX1vNJr1UNEeCYkREsNpVSprLm3TI7tClpJ4Bic66eQSb3l41hrIjEt7WlVC0Z5BVWz6ih_tidn7-a-Q_ka19cHbzhDCLJo5G7E9EdN-a_Q4eTA9ZLOYG2tD5t1wWbad3eCjm_el9hdYD9inTKl3KRNlafjO7bsCF5_ooAleDsjOSQCOuIp-rP-VTvttsNWZ8QPK1xC2OZwIbuemGXZ_hgqhuMWl5vMb6WUkEs7fFY1bju1fm-w064PqSgg6TluKdjSWoEmZx6Gv5gCbps6Lp5QrcAXV4PCqYIeUEiz827LrHPAWrH3v0KqwbPOt5XLIQRZosjpsoSoLW2uQPaD2OQN5KOTflcL9bMxAJoUWkecBsu15BWqqpTnAkxG5hSmwGLLr_qHyIduA=', 1800000600);
INSERT INTO public.oauth_clients VALUES ('https://wiki.example', 'wiki-client', 'gAAAAABrSdIAQOYIQwflSVbPEBmDvGhBio8gO6kzTHs211AEOkzT_bdcMeEOYY5zVGTelBFklYxPvL27cZjGpqUJDxfDS7wgwA==', 'desktop', 'Wiki', 'read', 1800000000);
INSERT INTO public.oauth_clients VALUES ('https://diary.example', 'registered-client', 'gAAAAABrSdIABCe2KuY4wTUsGURbCqYOKg0-IVpfH1hTzcigfJZRplAVqBcFq6-ySkHYWe3qreLwA94i4CNyqeX0bvuemjqAduVrrnTHjaeS5GOvtcrG8gE=', 'dcr', 'https://diary.example', '', 1800000000);
INSERT INTO public.oauth_tokens VALUES ('team', 'admin', 'https://diary.example', 'https://diary.example/mcp', 'gAAAAABrSdIARhVZDO9zSfylXpecz3tVXQ1YT93AvQ4g3iD2bfyx-gMoEzqkcOH8DBQm937FNXTUw6-vAgTs3UyGgGMVAU47hw==', 'gAAAAABrSdIAvsgYe4_gdcRTomptvt3u-tmBAoUc2TH0w0Co0wa6YTMJNgUzzVYSu-mySavri2k52VEFJY-u7sBE1egk7NlJkQ==', 1800003600, 'read write', '{"client_id":"registered-client","token_endpoint":"https://diary.example/token","revocation_endpoint":"https://diary.example/revoke","resource":"https://diary.example/mcp","public_only":false,"token_endpoint_auth_method":"client_secret_post","client_secret_ciphertext":"gAAAAABrSdIAP8E7Jyultl_h7fOZ3jE7OOP6kkQxS52QlpVXOqtKSKwf9TNyLSNpveCt8SHwkyuvm3FODqvC1KWVXBu1a_n2YWyG9GyGohXdOWOqntnRfqQ=","refresh_expires_at":null}', 1800000000, NULL);
INSERT INTO public.oauth_tokens VALUES ('diary', 'user-1', 'https://diary.example', 'https://diary.example/mcp', 'gAAAAABrSdIA_QWpQzJWsBL0ewD1LnO5SBIY54qPQ90hUk_IG-9UJX_K8rpibvUbyVlEg14Jw2bh-Fzkd-itlIuFguHDOLYK9A==', 'gAAAAABrSdIA06c_wrRwkOAeTRFCX8zIMleLq6XmzEtzabJXaxawV77Q94902SwyVLffGPMTjVNfyqCOO5D_ApuY1mciujQDRw==', 1800003600, 'read write', '{"client_id":"registered-client","token_endpoint":"https://diary.example/token","revocation_endpoint":"https://diary.example/revoke","resource":"https://diary.example/mcp","public_only":false,"token_endpoint_auth_method":"client_secret_post","client_secret_ciphertext":"gAAAAABrSdIAkgej72AM3BAOdWIFZWK1O0OTZfoeyIcNilaGQTfpD5IkhrcyyXl-vaEKiKIJ6aRK_1d29mPwgmLxTrPizYfqkY8F2wYsILMYX42NJryJ7pA=","refresh_expires_at":null}', 1800000000, NULL);
INSERT INTO public.oauth_tokens VALUES ('diary', 'user-2', 'https://diary.example', 'https://diary.example/mcp', 'gAAAAABrSdIAOzsppz71J1-JQyA8XTcoCJExyTeEvvB-1ys9E9j5UVT-2fQSN8lbpdK5UgIEL9RCpPlSnDept_YoTD_EgVK2Xw==', 'gAAAAABrSdIAFDVq4ptFO592xiNxk6lHcwZv5AtPWwFxIDkK5r2q6oBIpEDCuBzRleagN1Qsc6G0gKuW_ZgKgIK7l8qbGUaS2w==', 1800003600, 'read write', '{"client_id":"registered-client","token_endpoint":"https://diary.example/token","revocation_endpoint":"https://diary.example/revoke","resource":"https://diary.example/mcp","public_only":false,"token_endpoint_auth_method":"client_secret_post","client_secret_ciphertext":"gAAAAABrSdIA_F0n1eQ6FsrwEcGvQhIuLmC4kkgEdTTdM-7uNQdJiy4JeMBwwkthR3LNrJjlEyWGg4CDox6tFojhoMF65zXuayF88bCLJWWzmWipssh0fKw=","refresh_expires_at":null}', 1800000000, NULL);
INSERT INTO public.serve_access VALUES (1, 'admin', 'oauth', '-', 'credentials/team', 'login', 200, '2027-01-15T08:00:00.000000+00:00', '{"credential":"team","owner":"admin"}');
INSERT INTO public.serve_access VALUES (2, 'user-1', 'oauth', '-', 'credentials/diary', 'login', 200, '2027-01-15T08:00:00.000000+00:00', '{"credential":"diary","owner":"user-1"}');
INSERT INTO public.serve_access VALUES (3, 'user-2', 'oauth', '-', 'credentials/diary', 'login', 200, '2027-01-15T08:00:00.000000+00:00', '{"credential":"diary","owner":"user-2"}');
INSERT INTO public.serve_access VALUES (4, 'user-1', 'api_key', 'POST', '/api/mcp/diary/invoke', 'serve:run', 200, '2027-01-15T08:00:00.000000+00:00', '{"tool":"today"}');
SELECT pg_catalog.setval('public.serve_access_id_seq', 4, true);
ALTER TABLE ONLY public.meshling_notes
    ADD CONSTRAINT meshling_notes_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.oauth_clients
    ADD CONSTRAINT oauth_clients_pkey PRIMARY KEY (issuer);
ALTER TABLE ONLY public.oauth_tokens
    ADD CONSTRAINT oauth_tokens_pkey PRIMARY KEY (credential_id, owner);
ALTER TABLE ONLY public.serve_access
    ADD CONSTRAINT serve_access_pkey PRIMARY KEY (id);
CREATE INDEX meshling_notes_expiry ON public.meshling_notes USING btree (expires_at);
